package rpc

import (
	"context"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/rpc/internal/pb"
)

type sinkServer struct {
	pb.UnimplementedSinkServiceServer
	impl interceptor.Sink
}

func (s *sinkServer) Configure(ctx context.Context, req *pb.ConfigureRequest) (*pb.ConfigureResponse, error) {
	impl, _ := s.impl.(interceptor.Configurer)
	return &pb.ConfigureResponse{Error: errorToWire(configure(ctx, impl, req))}, nil
}

func (s *sinkServer) Put(ctx context.Context, req *pb.PutRequest) (*pb.PutResponse, error) {
	err := s.impl.Put(ctx, &interceptor.PutRequest{Name: req.GetName(), Data: req.GetData()})
	return &pb.PutResponse{Error: errorToWire(err)}, nil
}

func (s *sinkServer) List(ctx context.Context, req *pb.ListRequest) (*pb.ListResponse, error) {
	page, err := s.impl.List(ctx, &interceptor.ListRequest{Prefix: req.GetPrefix(), Cursor: req.GetCursor()})
	resp := &pb.ListResponse{Error: errorToWire(err)}
	if err == nil && page != nil {
		resp.Next = page.Next
		for _, o := range page.Objects {
			resp.Objects = append(resp.Objects,
				&pb.Object{Name: validUTF8(o.Name), Version: o.Version, Deleted: o.Deleted})
		}
	}
	return resp, nil
}

func (s *sinkServer) Get(ctx context.Context, req *pb.GetRequest) (*pb.GetResponse, error) {
	data, err := s.impl.Get(ctx, &interceptor.GetRequest{Name: req.GetName(), Version: req.GetVersion()})
	return &pb.GetResponse{Error: errorToWire(err), Data: data}, nil
}

// Put implements [interceptor.Sink] for a plugin started with [Options.Sink].
func (c *Client) Put(ctx context.Context, req *interceptor.PutRequest) error {
	if err := checkSize(req.Data); err != nil {
		return err
	}
	resp, err := c.sink.Put(ctx, &pb.PutRequest{Name: req.Name, Data: req.Data})
	return c.check(ctx, resp.GetError(), err)
}

// List implements [interceptor.Sink].
func (c *Client) List(ctx context.Context, req *interceptor.ListRequest) (*interceptor.Listing, error) {
	resp, err := c.sink.List(ctx, &pb.ListRequest{Prefix: req.Prefix, Cursor: req.Cursor})
	if err := c.check(ctx, resp.GetError(), err); err != nil {
		return nil, err
	}
	page := &interceptor.Listing{Next: resp.GetNext()}
	for _, o := range resp.GetObjects() {
		page.Objects = append(page.Objects,
			interceptor.Object{Name: o.GetName(), Version: o.GetVersion(), Deleted: o.GetDeleted()})
	}
	return page, nil
}

// Get implements [interceptor.Sink].
func (c *Client) Get(ctx context.Context, req *interceptor.GetRequest) ([]byte, error) {
	resp, err := c.sink.Get(ctx, &pb.GetRequest{Name: req.Name, Version: req.Version})
	if err := c.check(ctx, resp.GetError(), err); err != nil {
		return nil, err
	}
	return resp.GetData(), nil
}
