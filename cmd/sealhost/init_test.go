package main

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/sealhost/sealhost/softhsm"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// fetch returns the status and the body of a GET, from a server with the certificate in a file.
func fetch(url, certificate string) string {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(readDoc(certificate)))
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}, DisableKeepAlives: true}
	resp, err := (&http.Client{Transport: transport}).Get(url)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	return resp.Status + "\n" + string(testkit.Must(io.ReadAll(resp.Body)))
}

func TestInitMakesAWorkingServer(t *testing.T) {
	t.Parallel()
	testkit.Tool(t, "softhsm2-util")
	w, address := newWorkspace(t), testkit.FreeAddress().String()
	const dir = "it's a signer"
	init := []string{"init", "--server", dir, "--backend", "SoftHSM", "--address", address}
	printed := w.run(init...)
	w.says(exitUsage, "already", init...)
	if token := strings.TrimSpace(w.read(dir + "/ci.token")); strings.Contains(printed+w.read(dir+"/config.toml")+w.read(dir+"/ci.env"), token) {
		t.Error("the token is in more than its file")
	}

	server := w.startJob(w.script("cd / && exec " + firstGroup(`(sealhost serve .*)`, printed)))
	server.await(`("address")`)
	w.write("FILE", "a release")
	wantPhrases(t, w.sh(firstGroup(`(?s)\n +(\. .*?)\nAn admin`, printed)+"\nsealhost doctor"), "wrote FILE.sig", "tls.crt")
	wantPhrases(t, w.sh(`. ./it*/admin.env; sealhost key generate any; sealhost key generate release-2
		. ./it*/ci.env; sealhost sign-blob FILE -i release-2; sealhost sign-blob FILE -i release --algorithm RSA-PKCS1-SHA512
		. ./it*/admin.env; sealhost audit log`), "by ci", "by admin")
	w.shFails(`. ./it*/ci.env; sealhost key revoke release`, "admin")

	shows := func(text string) {
		w.eventually(text, func() bool {
			return strings.Contains(fetch("https://"+address+"/metrics", w.path(dir+"/tls.crt")), text)
		})
	}
	shows(`sealhost_backend_up{interceptor="keys"} 1`)
	shows("sealhost_tls_expiry_timestamp_seconds 1.")
	shows("sealhost_reload_failed 0")
	doctor := []string{"doctor", "--root", dir, "--config", w.path(dir + "/config.toml")}
	if found := w.run(doctor...); !strings.Contains(found, "the certificate fits its key") || strings.Contains(found, "warn  conf") {
		t.Error(found)
	}
	w.says(0, "by ci", "audit", "log", "--config", w.path(dir+"/config.toml")) // a forgotten --root starts no second chain

	w.sh("chmod 660 ./it*/tls.key")
	w.says(exitFailed, "chmod 600", doctor...)
	w.sh("chmod 600 ./it*/tls.key")
	key := w.read(dir + "/tls.key")
	w.write(dir+"/tls.key", "damaged")
	w.says(exitFailed, "tls.key is not the key", doctor...)
	testkit.OK(t, server.Process.Signal(syscall.SIGHUP))
	shows("sealhost_reload_failed 1")
	w.write(dir+"/tls.key", key)
	w.move(dir+"/token/objects", "gone")
	testkit.OK(t, server.Process.Signal(syscall.SIGHUP))
	shows("sealhost_reload_failed 0")
	shows(`sealhost_backend_up{interceptor="keys"} 0`)
	shows(`sealhost_record_stopped{log="chain"} 0`)
	w.write(dir+"/"+chainFile, "")
	shows(`sealhost_record_stopped{log="chain"} 1`)
}

func TestWhatInitWritesWorksInAnotherShell(t *testing.T) {
	t.Parallel()
	w, token := newWorkspace(t), softhsm.New(t)
	w.write("pin", readDoc(token.PINFile))
	w.with(token.Env()...).run("init", "--server", "s", "--backend", "pkcs11", "--address", "LOCALHOST:1",
		"--set", "module="+token.Module, "--set", "token="+token.Label, "--set", "pin_source=file:pin")
	wantPhrases(t, w.read("s/config.toml"), `listen = "127.0.0.1:1"`)
	newWorkspace(t).says(0, "key release: RSA", "doctor", "--config", w.path("s/config.toml"))
}

func TestInitSaysWhatItLacks(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	for flags, cause := range map[string]string{
		"--address a:1":                     "--backend",
		"--backend floppy --address a:1":    "must be one of",
		"--backend pem --address a:0":       "no address",
		"--backend pem":                     "--address",
		"--backend pem --address 0.0.0.0:1": "no address",
		"--backend pkcs11 --address a:1":    "--set module=",
		"--backend pkcs11 --address a:1 --set module=/none.so --set token=t --set pin_source=none": "/none.so",
		"--backend pem --address a:1 --tls-cert none --tls-key none":                               "none",
	} {
		w.says(exitUsage, cause, append([]string{"init", "--server", "s"}, strings.Fields(flags)...)...)
		if w.exists("s/config.toml") || w.exists("s/ci.token") {
			t.Fatalf("%s left files", flags)
		}
	}
	w.says(exitUsage, "names a folder", "init", "--server", "https://a")
	w.run("init", "--server", "s", "--backend", "pem", "--address", "https://sign.example.com:443/")
	if info := testkit.Must(os.Stat(w.path("s/admin.token"))); info.Mode().Perm() != 0o600 {
		t.Errorf("the token has the mode %v", info.Mode())
	}
}
