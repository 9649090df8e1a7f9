PREFIX  ?= /usr/local
VERSION ?= $(shell git describe --tags --match 'v*' --dirty 2>/dev/null || echo v0.1.0-dev.$$(git rev-list --count HEAD 2>/dev/null || echo 0)+g$$(git rev-parse --short HEAD 2>/dev/null || echo unknown))
BUILD    = go build -trimpath -ldflags '-s -w -X main.version=$(VERSION)'
# Not every shell expands the ~ in PREFIX=~/.local.
TOP      = $(abspath $(patsubst ~/%,$(HOME)/%,$(PREFIX)))
BINDIR   = $(DESTDIR)$(TOP)/bin
# Each folder of cmd is a program. Only the PKCS#11 plugin needs cgo.
PROGRAMS = $(filter-out internal,$(notdir $(wildcard cmd/*)))
PURE     = $(filter-out sealhost-pkcs11,$(PROGRAMS))
BIN      = bin
LINUX    = $(filter Linux,$(shell uname -s))
# make GOFIPS140=v1.0.0 builds on Go's FIPS 140-3 module. See docs/fips.md.
FIPS     = $(filter-out off,$(GOFIPS140))
SOURCES  = cmd host interceptor pkcs11 plugins softhsm
# ./... leaves out the test helpers under testdata.
PACKAGES = ./... ./testdata/testkit ./testdata/testkit/racelog ./testdata/peers ./testdata/clouds ./testdata/pgtest ./testdata/rsakeys ./testdata/slow ./testdata/vouchers

# .ci/need puts there what the system's packages do not have.
export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: build demo test test-slow test-race test-peers test-upgrade test-fips test-long api lint bench generate install dist clean

build:
	CGO_ENABLED=0 $(BUILD) -o $(BIN)/ $(addprefix ./cmd/,$(PURE))
	CGO_ENABLED=1 $(BUILD) -o $(BIN)/ ./cmd/sealhost-pkcs11
	$(if $(LINUX),pkcs11/module/build $(BIN)/libsealhost.so -s)

demo: build
	@.ci/need --try softhsm
	@docs/demo.sh

test:
	@.ci/need --try softhsm opensc openssl openssh git python postgresql
	.ci/test

# The packages that have slow tests, with those tests.
test-slow:
	@.ci/need --try softhsm opensc openssl openssh git python postgresql
	go test -count=1 -timeout 30m -parallel 4 -tags slow $$(grep -rl --include='*_test.go' 'slow\.Test(' $(SOURCES) | sed 's|^|./|; s|/[^/]*$$||' | sort -u)

# The programs that the tests start get the race detector too.
test-race:
	@.ci/need --try softhsm opensc openssl openssh git python postgresql
	go test -race -count=1 -timeout 30m -tags slow ./... ./testdata/testkit

test-peers:
	@.ci/need softhsm opensc openssl python python-grpc python-jwt cosign docker-registry openssh git vault minio buf postgresql pgbouncer litewitness witnessctl mcp deb-depends
	@.ci/need jdk apksigner osslsigncode sbsign libp11 pdfsig certutil p11-kit nginx sshd gpg rpm sqv apt-ftparchive debsign
	@.ci/need chromium browser nss tpm pkcsslotd prometheus man
	go test -race -count=1 -timeout 30m -tags peers,slow -run '^TestPeer' ./...

# The release that .ci/released names, beside this tree's programs.
test-upgrade:
	@.ci/need softhsm vault minio postgresql
	@.ci/released bin >/dev/null
	go test -count=1 -timeout 30m -parallel 4 -tags upgrade -run '^TestUpgrade' ./cmd/sealhost

# Programs that are built on Go's FIPS 140-3 module, beside the ordinary ones.
test-fips:
	@.ci/need softhsm openssl openssh postgresql
	go test -count=1 -timeout 30m -parallel 4 -tags fips -run '^TestFIPS' ./cmd/sealhost ./plugins/awskms ./plugins/azurekv

api:
	.ci/api

# Kills of signing processes and of their database, a minute of load on a server,
# and more runs of the record's model.
test-long:
	@.ci/need softhsm postgresql
	go test -count=1 -timeout 30m -v -tags slow -run '^(TestKill|TestServeUnderLoad)' ./cmd/sealhost -args -long
	go test -count=1 -timeout 30m ./host -run TestModel -args -seeds 600

# golangci-lint's cache holds findings under the paths of the checkout that filled it.
# In another one they escape the rules by path, so each place has its own.
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/.tools/lint$(CURDIR)
lint:
	@.ci/need golangci-lint
	go vet -tags peers,bench,upgrade,slow,fips $(PACKAGES)
	golangci-lint run $(PACKAGES)
	go mod tidy -diff

bench: build
	@.ci/need softhsm opensc openssl wrk time vault cosign postgresql jdk
	go test -tags bench -run '^$$' -bench '$(or $(BENCH),.)' -benchtime 1x -timeout 30m ./cmd/sealhost

generate:
	@.ci/need buf
	cd interceptor/rpc && buf generate
	SEALHOST_GENERATE=1 go test -count=1 -run TestReferenceOf ./host/config ./host/internal/command ./host/internal/server

# After make build, sudo make install needs no Go.
$(BIN)/sealhost-pkcs11: go.mod $(shell find $(SOURCES) -name testdata -prune -o -type f -print)
	$(MAKE) build

# An ordinary build that is up to date must not pass for the FIPS one.
install: $(if $(FIPS),build,$(BIN)/sealhost-pkcs11)
	install -d '$(BINDIR)'
	install -m 755 $(addprefix $(BIN)/,$(PROGRAMS)) '$(BINDIR)'
	install -d '$(DESTDIR)$(TOP)/share/man/man1'
	$(BIN)/sealhost man '$(DESTDIR)$(TOP)/share/man/man1'
	$(if $(LINUX),pkcs11/module/install $(BIN)/libsealhost.so '$(TOP)' '$(DESTDIR)$(TOP)')

dist: build
	.ci/dist sealhost$(if $(FIPS),-fips) '$(VERSION)' $(BIN) $(PROGRAMS)

clean:
	rm -rf bin dist
