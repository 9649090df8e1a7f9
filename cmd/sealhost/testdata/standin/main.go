// Command standin is a back end for the tests, in a folder.
//
//	standin sink DIR   write-once storage
//	standin keys DIR   a signer that waits while DIR/hold exists
//	standin echo       a policy that vetoes, and says what it was told
package main

import (
	"context"
	"os"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/rpc"
	"github.com/sealhost/sealhost/plugins/pem"
)

func main() {
	if os.Args[1] == "echo" {
		rpc.Serve(echo{})
		return
	}
	dir := os.Args[2]
	if os.Args[1] == "sink" {
		rpc.ServeSink(sink{dir})
		return
	}
	rpc.Serve(held{backend: pem.New(dir).(backend), dir: dir})
}

type echo struct{ interceptor.Interceptor }

func (echo) CanSign(_ context.Context, req *interceptor.Request) (bool, error) {
	return false, interceptor.Errorf(interceptor.Denied, "%v %v", req.Claims.Map(), req.Metadata.Map())
}

func (echo) CanVerify(context.Context, *interceptor.Request) (bool, error) { return false, nil }

func (echo) Sign(context.Context, *interceptor.SignRequest) (*interceptor.Signature, error) {
	return nil, interceptor.ErrNotImplemented
}
