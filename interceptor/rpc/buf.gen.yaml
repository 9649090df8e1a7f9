version: v2
plugins:
  - local: [go, run, google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12]
    out: .
    opt: module=github.com/sealhost/sealhost/interceptor/rpc
  - local: [go, run, google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2]
    out: .
    opt: module=github.com/sealhost/sealhost/interceptor/rpc
