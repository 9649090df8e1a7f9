PREFIX  ?= /usr/local
VERSION ?= $(shell git describe --tags --match 'v*' --dirty 2>/dev/null || echo v0.1.0-dev.$$(git rev-list --count HEAD 2>/dev/null || echo 0)+g$$(git rev-parse --short HEAD 2>/dev/null || echo unknown))
BUILD    = go build -trimpath -ldflags '-s -w -X main.version=$(VERSION)'
# Not every shell expands the ~ in PREFIX=~/.local.
BINDIR   = $(DESTDIR)$(patsubst ~/%,$(HOME)/%,$(PREFIX))/bin
# Only the PKCS#11 plugin needs cgo.
PURE     = $(addprefix ./cmd/sealhost,-awskms -vault -remote -s3) ./cmd/sealhost
# ./... leaves out the test helpers under testdata.
PACKAGES = ./... ./testdata/testkit ./testdata/peers

# .ci/need puts there what the system's packages do not have.
export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: build demo test test-peers test-long lint bench generate install dist clean

build:
	CGO_ENABLED=0 $(BUILD) -o bin/ $(PURE)
	CGO_ENABLED=1 $(BUILD) -o bin/ ./cmd/sealhost-pkcs11

demo: build
	@.ci/need --try softhsm
	@docs/demo.sh

test:
	@.ci/need --try softhsm opensc openssl python
	go test -race -count=1 -timeout 30m ./...

test-peers:
	@.ci/need softhsm opensc openssl python python-grpc vault minio buf
	go test -race -count=1 -timeout 30m -tags peers -run '^TestPeer' ./...

# 1,000 kills of signing processes, and a minute of load on a server.
test-long:
	@.ci/need softhsm
	go test -count=1 -timeout 30m -v -run '^(TestKill|TestServeUnderLoad)' ./cmd/sealhost -args -long

lint:
	@.ci/need golangci-lint
	go vet -tags peers,bench $(PACKAGES)
	golangci-lint run $(PACKAGES)
	go mod tidy -diff

bench: build
	@.ci/need softhsm opensc openssl wrk time vault cosign
	go test -tags bench -run '^$$' -bench '$(or $(BENCH),.)' -benchtime 1x -timeout 30m ./cmd/sealhost

generate:
	@.ci/need buf
	cd interceptor/rpc && buf generate

# After make build, sudo make install needs no Go.
bin/sealhost-pkcs11: go.mod $(shell find cmd host interceptor pkcs11 plugins softhsm -name testdata -prune -o -type f -print)
	$(MAKE) build

install: bin/sealhost-pkcs11
	install -d '$(BINDIR)'
	install -m 755 bin/sealhost bin/sealhost-* '$(BINDIR)'

dist: build
	.ci/dist '$(VERSION)' $(PURE)

clean:
	rm -rf bin dist
