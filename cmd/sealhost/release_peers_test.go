//go:build peers && linux

package main

import (
	"strings"
	"testing"

	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestPeerAReleaseUnderOneApproval(t *testing.T) {
	testkit.Tool(t, "apksigner")
	testkit.Tool(t, "rpmsign")
	onBothStores(t, map[string]func(*testing.T, *pgtest.Server){"": func(t *testing.T, database *pgtest.Server) {
		in := newInbox(t)
		g := startGuarded(t, database, withAdmin, func(w *workspace) { in.subscribe(w, "") })
		second, ops, ci := g.serve(), g.machineOf("ops"), g.machineOf("ci")
		g.approved(ops, "key", "generate", "prod-app", "--rsa-bits", "2048", "--algorithm", "RSA-PKCS1-SHA256", "--usage", "blob")
		g.approved(ops, "key", "x509", "prod-app", "--self-sign", "CN=Acme", "--days", "10000")
		g.approved(ops, "key", "pgp", "prod-app", "--user-id", "Acme")
		ci.write("app.apk", zipOf("AndroidManifest.xml", "classes.dex"))
		ci = ci.with("HOME="+ci.dir, "SEALHOST_IDENTITY=prod-app")
		ci.sh(makePackages + "sealhost key show prod-app --format pgp > acme.asc")
		ci.write("sealhost.cfg", "name = sealhost\nlibrary = "+testkit.Module(t)+"\n")

		const count = "5" // four for the APK, and one for the RPM
		ci.run("approval", "request", "-i", "prod-app", "--count", count, "--for", "30m", "--subject", "release 4.2")
		in.awaits(ci, "release 4.2.*ANY bytes")
		id := firstGroup(`request (\w+) by ci`, in.all())
		g.approve(id)
		ci.sh(strings.ReplaceAll(recipes("module.md")["Android apps"][0], "alias code", "alias prod-app"))
		g.kill()
		ci = ci.with("SEALHOST_SERVER=" + second.url)
		wantPhrases(t, ci.sh(substitute(t, recipes("openpgp.md")["RPMs"][0], "name packages", "name prod-app")), "signatures OK")
		g.up()
		ci.says(exitFailed, "is used up", "sign-blob", "app.tar", "-i", "prod-app")
		wantPhrases(t, ci.run("approval", "show", id), "used, with 5 of 5", `"java" at`, `"app.rpm" at`)
		g.approved(ops, "key", "rotate", "prod-app", "--generate")

		summary, rows := ci.run("audit", "summary"), ci.run("audit", "log", "--csv")
		for text, patterns := range map[string][]string{
			summary: {`prod-app +ci +5 +1 +0 +0`, id + ` +prod-app +ci +5 +approve by lead, approve by security`, `rotate prod-app RSA.* by ops.*approved by lead and security`},
			rows:    {`sign,,ok,prod-app,blob,ci,,app.rpm,.*` + id + `,lead security`, `sign,,refused,prod-app`, `key,rotate,ok,prod-app,,ops.*,lead security`},
		} {
			for _, pattern := range patterns {
				if countMatches(pattern, text) != 1 {
					t.Errorf("want one %s in:\n%s", pattern, text)
				}
			}
		}
		in.awaits(ci, `(?s)refused\.sign.*key\.rotate`)
		g.run("audit", "verify")
	}})
}
