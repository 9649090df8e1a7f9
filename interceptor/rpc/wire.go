package rpc

import (
	"cmp"
	"strings"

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

// validUTF8 makes s fit a protobuf string. Invalid UTF-8 would fail the whole
// stream that the call shares with others.
func validUTF8[S ~string](s S) string { return strings.ToValidUTF8(string(s), "\uFFFD") }

// oneLine makes a plugin's words short and safe to show.
func oneLine(s string) string { return interceptor.Excerpt(s, maxErrorText) }

func errorToWire(err error) *pb.Error {
	if err == nil {
		return nil
	}
	return &pb.Error{
		Kind:    wireKinds[interceptor.KindOf(err)],
		Message: validUTF8(err.Error()),
		Hint:    validUTF8(interceptor.HintOf(err)),
		Proof:   proofToWire(interceptor.ProofOf(err)),
		Setting: validUTF8(interceptor.SettingOf(err)),
	}
}

func errorFromWire(e *pb.Error) error {
	kind := interceptor.Unavailable
	for k, wire := range wireKinds {
		if wire == e.GetKind() {
			kind = k
		}
	}
	return interceptor.Errorf(kind, "%s", cmp.Or(oneLine(e.GetMessage()), string(kind))).
		WithHint("%s", oneLine(e.GetHint())).
		WithProof(e.GetProof()).
		WithSetting(oneLine(e.GetSetting()))
}

func proofToWire(proof interceptor.Proof) map[string]string {
	if len(proof) == 0 {
		return nil
	}
	wire := make(map[string]string, len(proof))
	for name, value := range proof {
		wire[validUTF8(name)] = validUTF8(value)
	}
	return wire
}

func requestToWire(r *interceptor.Request) *pb.Request {
	return &pb.Request{
		Identity: validUTF8(r.Identity), Purpose: validUTF8(r.Purpose), Subject: validUTF8(r.Subject),
		Caller: validUTF8(r.Caller), RequestId: validUTF8(r.RequestID),
		ArtefactSha256: validUTF8(r.ArtefactSHA256), Claims: proofToWire(r.Claims.Map()),
		Metadata: proofToWire(r.Metadata.Map()),
	}
}

func requestFromWire(r *pb.Request) interceptor.Request {
	return interceptor.Request{
		Identity: r.GetIdentity(), Purpose: interceptor.Purpose(r.GetPurpose()), Subject: r.GetSubject(),
		Caller: r.GetCaller(), RequestID: r.GetRequestId(),
		ArtefactSHA256: r.GetArtefactSha256(), Claims: interceptor.NewClaims(r.GetClaims()),
		Metadata: interceptor.NewClaims(r.GetMetadata()),
	}
}

func signRequestToWire(r *interceptor.SignRequest) *pb.SignRequest {
	return &pb.SignRequest{
		Request: requestToWire(&r.Request), Algorithm: validUTF8(r.Algorithm), KeyId: validUTF8(r.KeyID),
		Message: r.Message, Digest: r.Digest,
	}
}

func keyToWire(key *interceptor.PublicKey) *pb.Key {
	if key == nil {
		return nil
	}
	limit := min(max(key.MaxMessage, 0), interceptor.MaxMessage)
	wire := &pb.Key{Spki: key.SPKI, Algorithm: validUTF8(key.Algorithm), MaxMessage: uint32(limit)}
	for _, purpose := range key.Usage {
		wire.Usage = append(wire.Usage, validUTF8(purpose))
	}
	for _, algorithm := range key.Only {
		wire.Only = append(wire.Only, validUTF8(algorithm))
	}
	return wire
}

func keyFromWire(key *pb.Key) (*interceptor.PublicKey, error) {
	if len(key.GetSpki()) == 0 {
		return nil, interceptor.Errorf(interceptor.Unavailable, "the plugin answered with neither a key nor an error")
	}
	var usage []interceptor.Purpose
	for _, purpose := range key.GetUsage() {
		usage = append(usage, interceptor.Purpose(oneLine(purpose)))
	}
	var only []interceptor.Algorithm
	for _, algorithm := range key.GetOnly() {
		only = append(only, interceptor.Algorithm(oneLine(algorithm)))
	}
	return &interceptor.PublicKey{
		SPKI:       key.GetSpki(),
		Algorithm:  algorithmFromWire(key.GetAlgorithm()),
		MaxMessage: int(min(key.GetMaxMessage(), interceptor.MaxMessage)),
		Usage:      usage,
		Only:       only,
	}, nil
}

// algorithmFromWire reads a known name in any case, and keeps an opaque one.
func algorithmFromWire(name string) interceptor.Algorithm {
	if known, err := interceptor.ParseAlgorithm(name); err == nil {
		return known
	}
	return interceptor.Algorithm(oneLine(name))
}
