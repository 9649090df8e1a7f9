package rpc

import (
	"strings"
	"unicode"

	"google.golang.org/grpc/codes"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/rpc/internal/pb"
)

// maxErrorText bounds what a plugin can put into a log line or an audit entry.
const maxErrorText = 2048

var wireKinds = map[interceptor.Kind]pb.ErrorKind{
	interceptor.NotFound:    pb.ErrorKind_ERROR_KIND_NOT_FOUND,
	interceptor.Denied:      pb.ErrorKind_ERROR_KIND_DENIED,
	interceptor.Unavailable: pb.ErrorKind_ERROR_KIND_UNAVAILABLE,
	interceptor.Throttled:   pb.ErrorKind_ERROR_KIND_THROTTLED,
	interceptor.Invalid:     pb.ErrorKind_ERROR_KIND_INVALID,
	interceptor.Unsupported: pb.ErrorKind_ERROR_KIND_UNSUPPORTED,
}

var statusKinds = map[codes.Code]interceptor.Kind{
	codes.NotFound:          interceptor.NotFound,
	codes.PermissionDenied:  interceptor.Denied,
	codes.ResourceExhausted: interceptor.Throttled,
	codes.InvalidArgument:   interceptor.Invalid,
}

func checkSize(message []byte) error {
	if len(message) > interceptor.MaxMessage {
		return interceptor.Errorf(interceptor.Invalid, "the message is larger than the limit of 64 MiB")
	}
	return nil
}

// text makes s fit a protobuf string. Invalid UTF-8 would fail the whole
// stream that the call shares with others.
func text[S ~string](s S) string { return strings.ToValidUTF8(string(s), "\uFFFD") }

// oneLine makes a plugin's words safe to show: short, and free of controls.
func oneLine(s string) string {
	if len(s) > maxErrorText {
		s = s[:maxErrorText] + "…"
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return ' '
	}, s)
}

func errorToWire(err error) *pb.Error {
	if err == nil {
		return nil
	}
	return &pb.Error{
		Kind:    wireKinds[interceptor.KindOf(err)],
		Message: text(err.Error()),
		Hint:    text(interceptor.HintOf(err)),
		Proof:   proofToWire(interceptor.ProofOf(err)),
	}
}

func errorFromWire(e *pb.Error) error {
	kind := interceptor.Unavailable
	for k, wire := range wireKinds {
		if wire == e.GetKind() {
			kind = k
		}
	}
	message := oneLine(e.GetMessage())
	if message == "" {
		message = string(kind)
	}
	return interceptor.Errorf(kind, "%s", message).WithHint("%s", oneLine(e.GetHint())).WithProof(e.GetProof())
}

func proofToWire(proof interceptor.Proof) map[string]string {
	if len(proof) == 0 {
		return nil
	}
	wire := make(map[string]string, len(proof))
	for name, value := range proof {
		wire[text(name)] = text(value)
	}
	return wire
}

func requestToWire(r *interceptor.Request) *pb.Request {
	return &pb.Request{
		Identity: text(r.Identity), Purpose: text(r.Purpose), Subject: text(r.Subject),
		Caller: text(r.Caller), RequestId: text(r.RequestID),
	}
}

func requestFromWire(r *pb.Request) interceptor.Request {
	return interceptor.Request{
		Identity: r.GetIdentity(), Purpose: interceptor.Purpose(r.GetPurpose()), Subject: r.GetSubject(),
		Caller: r.GetCaller(), RequestID: r.GetRequestId(),
	}
}

func keyToWire(key *interceptor.PublicKey) *pb.Key {
	if key == nil {
		return nil
	}
	limit := min(max(key.MaxMessage, 0), interceptor.MaxMessage)
	return &pb.Key{Spki: key.SPKI, Algorithm: text(key.Algorithm), MaxMessage: uint32(limit)}
}

func keyFromWire(key *pb.Key) (*interceptor.PublicKey, error) {
	if len(key.GetSpki()) == 0 {
		return nil, interceptor.Errorf(interceptor.Unavailable, "the plugin answered with neither a key nor an error")
	}
	return &interceptor.PublicKey{
		SPKI:       key.GetSpki(),
		Algorithm:  algorithmFromWire(key.GetAlgorithm()),
		MaxMessage: int(min(key.GetMaxMessage(), interceptor.MaxMessage)),
	}, nil
}

// algorithmFromWire reads a known name in any case, and keeps an opaque one.
func algorithmFromWire(name string) interceptor.Algorithm {
	if known, err := interceptor.ParseAlgorithm(name); err == nil {
		return known
	}
	return interceptor.Algorithm(oneLine(name))
}
