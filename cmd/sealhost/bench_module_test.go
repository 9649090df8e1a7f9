//go:build bench

package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/testdata/testkit"
)

func benchModule(b *testing.B, table *results) {
	keeper := newWorkspace(b)
	softHSM, module := keeper.withSoftHSM("hsm-bench:ECDSA-P256-SHA256"), filepath.Join(binDir, "libsealhost.so")
	keeper.run("key", "x509", "hsm-bench", "--self-sign", "CN=bench", "--days", "9")
	keeper.write("leaf.pem", keeper.run("key", "show", "hsm-bench", "--format", "x509"))
	// Java wants the certificate on the token too.
	keeper.env = append(keeper.env, "SOFTHSM2_CONF="+keeper.path("hsm/token/softhsm2.conf"), "PIN="+keeper.read("hsm/token/pin"), "MODULE="+softHSM)
	keeper.sh(`tool="pkcs11-tool --module $MODULE --login --pin env:PIN"
		$tool --write-object leaf.pem --type cert --label hsm-bench --id $($tool --list-objects --type privkey | awk '$1 == "ID:" { print $2 }')`)
	s, route := keeper.serveToken()
	runner := newWorkspace(b).with("SEALHOST_SERVER="+s.url, "SEALHOST_TOKEN="+strings.TrimSpace(keeper.read("ci.token")), "PIN=any")

	jarsigner := func(w *workspace, library string) func() float64 {
		w.write("p11.cfg", "name = bench\nlibrary = "+library+"\n")
		w.sh("jar cf app.jar p11.cfg")
		return w.timed("jarsigner", "-keystore", "NONE", "-storetype", "PKCS11", "-storepass:env", "PIN",
			"-addprovider", "SunPKCS11", "-providerArg", "p11.cfg", "-signedjar", "signed.jar", "app.jar", "hsm-bench")
	}
	ms := medians(21, jarsigner(runner, module), jarsigner(keeper, softHSM))
	table.add("jarsigner, through the module and a server", "on SoftHSM directly", "ms", ms[0], ms[1], "<=", 1.15)

	testkit.OK(b, buildDriver(runner.path("drive"), "-O2"))
	program := runner.obeying(runner.tool(runner.path("drive"), module, "obey"))
	ms = medians(9, func() float64 {
		const count = 301
		fmt.Fprint(program, strings.Repeat("\n", count))
		times := make([]float64, count)
		for i := range times {
			times[i] = program.wants(0) / 1000
		}
		return median(times)
	}, route.alone)
	table.add("a signature in a running program", "POST /v1/sign", "µs", ms[0]*1000, ms[1]*1000, "", 0)
	table.add("  the added wait", "the limit", "µs", (ms[0]-ms[1])*1000, 300, "<=", 1)
}
