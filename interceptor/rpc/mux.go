package rpc

import (
	"context"
	"runtime"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sealhost/sealhost/interceptor/rpc/internal/pb"
)

// maxBatch calls of the size that is multiplexed fit one message.
const maxBatch = 256

// A mux runs many calls over one stream, which costs a fraction of what as
// many unary calls do.
type mux struct {
	// Only the sending goroutine can block on a plugin that stopped reading.
	outbox chan *pb.Call
	broken chan struct{}

	mu      sync.Mutex
	lastID  uint64
	waiting map[uint64]chan *pb.Answer
}

func newMux(stream pb.InterceptorService_MultiplexClient) *mux {
	m := &mux{
		outbox:  make(chan *pb.Call, maxBatch),
		broken:  make(chan struct{}),
		waiting: map[uint64]chan *pb.Answer{},
	}
	go sendBatches(m.outbox, m.broken, func(calls []*pb.Call) error { return stream.Send(&pb.MultiplexRequest{Calls: calls}) })
	go m.receive(stream)
	return m
}

// sendBatches sends what arrives on queue, as much at a time as is there, until
// done is closed or sending fails. It never waits for a batch to fill.
func sendBatches[T any](queue <-chan T, done <-chan struct{}, send func([]T) error) {
	for {
		var batch []T
		select {
		case first := <-queue:
			runtime.Gosched() // let those who are ready join it
			batch = append(make([]T, 0, len(queue)+1), first)
		case <-done:
			return
		}
		for len(batch) < cap(batch) {
			batch = append(batch, <-queue)
		}
		if send(batch) != nil {
			return // receiving fails too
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
		for _, answer := range resp.GetAnswers() {
			if caller := m.forget(answer.GetId()); caller != nil {
				caller <- answer
			}
		}
	}
}

func (m *mux) forget(id uint64) chan *pb.Answer {
	m.mu.Lock()
	defer m.mu.Unlock()
	answer := m.waiting[id]
	delete(m.waiting, id)
	return answer
}

func (m *mux) call(ctx context.Context, req *pb.Call) (*pb.Answer, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if deadline, ok := ctx.Deadline(); ok {
		req.TimeoutNanos = max(1, int64(time.Until(deadline)))
	}
	answer := make(chan *pb.Answer, 1)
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
