package rpc

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sealhost/sealhost/interceptor/rpc/internal/pb"
)

// A mux runs many calls over one stream, which costs a fraction of what as
// many unary calls do.
type mux struct {
	// Only the sending goroutine can block on a plugin that stopped reading.
	outbox chan *pb.MultiplexRequest
	broken chan struct{}

	mu      sync.Mutex
	lastID  uint64
	waiting map[uint64]chan *pb.MultiplexResponse
}

func newMux(stream pb.InterceptorService_MultiplexClient) *mux {
	m := &mux{
		outbox:  make(chan *pb.MultiplexRequest, 256),
		broken:  make(chan struct{}),
		waiting: map[uint64]chan *pb.MultiplexResponse{},
	}
	go m.send(stream)
	go m.receive(stream)
	return m
}

func (m *mux) send(stream pb.InterceptorService_MultiplexClient) {
	for {
		select {
		case req := <-m.outbox:
			if stream.Send(req) != nil {
				return // receive gets the error too
			}
		case <-m.broken:
			return
		}
	}
}

func (m *mux) receive(stream pb.InterceptorService_MultiplexClient) {
	defer close(m.broken)
	for {
		resp, err := stream.Recv()
		if err != nil {
			return
		}
		if answer := m.forget(resp.GetId()); answer != nil {
			answer <- resp
		}
	}
}

func (m *mux) forget(id uint64) chan *pb.MultiplexResponse {
	m.mu.Lock()
	defer m.mu.Unlock()
	answer := m.waiting[id]
	delete(m.waiting, id)
	return answer
}

func (m *mux) call(ctx context.Context, req *pb.MultiplexRequest) (*pb.MultiplexResponse, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if deadline, ok := ctx.Deadline(); ok {
		req.TimeoutNanos = max(1, int64(time.Until(deadline)))
	}
	answer := make(chan *pb.MultiplexResponse, 1)
	m.mu.Lock()
	m.lastID++
	id := m.lastID
	req.Id = id
	m.waiting[id] = answer
	m.mu.Unlock()

	for outbox := m.outbox; ; {
		select {
		case outbox <- req:
			outbox = nil
		case resp := <-answer:
			return resp, nil
		case <-ctx.Done():
			m.forget(id)
			return nil, ctx.Err()
		case <-m.broken:
			return nil, status.Error(codes.Unavailable, "the plugin closed its stream of calls")
		}
	}
}
