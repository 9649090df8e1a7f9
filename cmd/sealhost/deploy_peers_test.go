//go:build peers

package main

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/sealhost/sealhost/softhsm"
	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func deployFile(name string) string { return filepath.Join(testkit.Root(), "docs", "deploy", name) }

// No container runs: two processes get the pod's configuration, secrets and probes, and the image's variables.
func TestPeerDeployment(t *testing.T) {
	t.Parallel()
	w, token, db := newWorkspace(t), softhsm.New(t), pgtest.Start(t).NewDatabase()
	manifest := readDoc(deployFile("kubernetes.yaml"))
	var configMap struct{ Data map[string]string }
	testkit.OK(t, yaml.Unmarshal([]byte(manifest), &configMap))
	hash := func(file string) string { return firstGroup(`"(\w+)"`, w.run("token", file)) }
	w.write("config.toml", strings.NewReplacer(
		"/opt/vendor/lib/libvendor.so", token.Module, `"prod"`, strconv.Quote(token.Label), "/secrets", w.dir,
		"ADMIN_HASH", hash("admin.token"), "CI_HASH", hash("ci.token"),
	).Replace(configMap.Data["config.toml"]))
	w.write("pin", readDoc(token.PINFile))
	w.sh(`openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout tls.key -out tls.crt -days 9 \
		-subj /CN=t -addext subjectAltName=IP:127.0.0.1`)
	w = w.with(append(token.Env(), "SEALHOST_CONFIG="+w.path("config.toml"))...)
	w.write("database", db.URL(pgtest.Owner))
	w.run("store", "init", "--role", pgtest.Signer)
	w.write("database", db.URL(pgtest.Signer))
	w.run("key", "generate", "notary")
	w.run("key", "generate", "release")
	w.sh("chmod 440 pin database tls.*")

	var replicas []*serving
	var addresses []string
	for i := range testkit.Must(strconv.Atoi(firstGroup(`replicas: (\d)`, manifest))) {
		w.write(fmt.Sprint(i, "/lost+found/x"), "")
		replica := w.with("PROJECT_ROOT=" + w.path(strconv.Itoa(i))).serve()
		address := strings.TrimPrefix(replica.url, "http://")
		for _, probe := range []string{"liveness", "readiness"} {
			wantPhrases(t, fetch("https://"+address+firstGroup(probe+`Probe:\s+httpGet: \{path: (\S+),`, manifest), w.path("tls.crt")), "200 OK")
		}
		replicas, addresses = append(replicas, replica), append(addresses, strconv.Quote(address))
		w.with("SEALHOST_SERVER=https://"+address, "SEALHOST_CA_CERT="+w.path("tls.crt"), "SEALHOST_TOKEN_SOURCE=file:"+w.path("ci.token")).
			run("sign-blob", "config.toml", "-i", "release")
	}
	if got := countMatches("ok release blob", w.run("audit", "log")); got != 2 {
		t.Fatalf("the chain has %d signatures", got)
	}

	w.write("prometheus.yaml", fmt.Sprintf("global: {scrape_interval: 1s, evaluation_interval: 1s}\nrule_files: [%q]\nscrape_configs:\n"+
		"  - {job_name: sealhost, scheme: https, tls_config: {ca_file: tls.crt}, static_configs: [{targets: [%s]}]}\n",
		deployFile("alerts.yaml"), strings.Join(addresses, ",")))
	listen := testkit.FreeAddress().String()
	prometheus := exec.Command(testkit.Tool(t, "prometheus"), "--config.file=prometheus.yaml", "--storage.tsdb.path=data", "--web.listen-address="+listen)
	prometheus.Dir = w.dir
	w.startJob(prometheus).await("(ready to receive)")
	query := func(expr string) string {
		return fetch("http://"+listen+"/api/v1/query?query="+url.QueryEscape(strings.ReplaceAll(expr, "$__rate_interval", "1m")), w.path("tls.crt"))
	}
	w.write("config.toml", "damaged")
	testkit.OK(t, replicas[0].Process.Signal(syscall.SIGHUP))
	replicas[1].kill()
	for _, alert := range []string{"SealhostReloadFailed", "SealhostTLSExpires", "SealhostDown"} {
		w.eventually(alert, func() bool { return strings.Contains(query("ALERTS"), alert) })
	}
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	testkit.OK(t, json.Unmarshal([]byte(readDoc(deployFile("dashboard.json"))), &dashboard))
	for _, panel := range dashboard.Panels {
		first := panel.Targets[0].Expr
		w.eventually("a value of "+first, func() bool { return strings.Contains(query(first), `"value"`) })
		for _, target := range panel.Targets {
			wantPhrases(t, query(target.Expr), `"success"`)
		}
	}
}

func TestPeerAlerts(t *testing.T) {
	t.Parallel()
	testkit.Tool(t, "promtool")
	wantPhrases(t, newWorkspace(t).with("RULES="+deployFile("alerts_test.yaml")).sh(`promtool test rules "$RULES"`), "SUCCESS")
}
