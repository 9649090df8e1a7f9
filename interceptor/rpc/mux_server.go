package rpc

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/sealhost/sealhost/interceptor/rpc/internal/pb"
)

// Multiplex gives every call a goroutine to itself, so that a slow one delays no other. The goroutines
// are used again, because growing a new stack costs a fifth as much as an Ed25519 signature.
func (s *interceptorServer) Multiplex(stream pb.InterceptorService_MultiplexServer) error {
	answers, ended := make(chan *pb.Answer, maxBatch), stream.Context().Done()
	go sendBatches(answers, ended, func(batch []*pb.Answer) error {
		return stream.Send(&pb.MultiplexResponse{Answers: batch})
	})
	idle := make(chan func())
	defer close(idle)
	var running sync.Map // from a call's ID to its context.CancelFunc
	for {
		req, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, call := range req.GetCalls() {
			// The call is noted before it starts, so that the next message can cancel it.
			ctx, cancel := callContext(stream.Context(), call)
			running.Store(call.GetId(), cancel)
			job := func() {
				defer running.Delete(call.GetId())
				defer cancel()
				select {
				case answers <- s.answer(ctx, call):
				case <-ended:
				}
			}
			select {
			case idle <- job:
			default:
				go work(job, idle)
			}
		}
		for _, id := range req.GetCancelled() {
			if cancel, ok := running.Load(id); ok {
				cancel.(context.CancelFunc)()
			}
		}
	}
}

func work(job func(), next <-chan func()) {
	for ; job != nil; job = <-next {
		job()
	}
}

func callContext(stream context.Context, call *pb.Call) (context.Context, context.CancelFunc) {
	if timeout := call.GetTimeoutNanos(); timeout != 0 {
		return context.WithTimeout(stream, time.Duration(timeout))
	}
	return context.WithCancel(stream)
}

// answer runs one call. CanSign and Sign have their errors inside their responses.
func (s *interceptorServer) answer(ctx context.Context, call *pb.Call) *pb.Answer {
	defer exitIfStuck(ctx)()
	answer := &pb.Answer{Id: call.GetId()}
	switch call := call.GetCall().(type) {
	case *pb.Call_CanSign:
		can, _ := s.CanSign(ctx, call.CanSign)
		answer.Answer = &pb.Answer_CanSign{CanSign: can}
	case *pb.Call_Sign:
		signed, _ := s.Sign(ctx, call.Sign)
		answer.Answer = &pb.Answer_Sign{Sign: signed}
	case *pb.Call_SignIfCan:
		can, _ := s.CanSign(ctx, &pb.CanSignRequest{Request: call.SignIfCan.GetRequest()})
		if can.GetYes() && ctx.Err() != nil { // the host would not have gone on to Sign
			can.Error = errorToWire(ctx.Err())
		}
		answer.Answer = &pb.Answer_CanSign{CanSign: can}
		if can.GetYes() && can.GetError() == nil {
			signed, _ := s.Sign(ctx, call.SignIfCan)
			answer.Answer = &pb.Answer_Sign{Sign: signed}
		}
	}
	return answer
}
