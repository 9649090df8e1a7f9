//go:build peers && linux

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

const tokenPIN = "87654321"

// installed returns the one file that a pattern matches.
func installed(t *testing.T, tool, pattern string) string {
	found, _ := filepath.Glob(pattern)
	if len(found) == 0 {
		testkit.Missing(t, tool+", which .ci/need installs")
	}
	return found[0]
}

// daemon runs a program until the test ends, and waits for its socket.
func (w *workspace) daemon(socket, program string, args ...string) {
	cmd := exec.Command(program, args...)
	cmd.Env = w.env
	testkit.OK(w.t, cmd.Start())
	w.t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
	})
	w.eventually(socket, func() bool { _, err := os.Stat(socket); return err == nil })
}

// shortDir returns a folder whose sockets have paths within the limit.
func shortDir(t *testing.T) string {
	dir := testkit.Must(os.MkdirTemp("", "token"))
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

func startNSS(certutil, module string) func(*testing.T, *workspace) string {
	return func(t *testing.T, w *workspace) string {
		w.sh("mkdir nss; echo " + tokenPIN + " > pin; " + installed(t, "NSS", certutil) + " -N -d sql:nss -f pin")
		return fmt.Sprintf(`module = %q, token = "NSS Certificate DB", init_args = "configdir='sql:%s'"`, installed(t, "NSS", module), w.path("nss"))
	}
}

func initToken(w *workspace, module string) string {
	w.sh(fmt.Sprintf(`pkcs11-tool --module %[1]s --slot-index 0 --init-token --label test --so-pin %[2]s
		pkcs11-tool --module %[1]s --token-label test --login --login-type so --so-pin %[2]s --init-pin --pin %[2]s`, module, tokenPIN))
	return fmt.Sprintf(`module = %q, token = "test"`, module)
}

func startTPM(t *testing.T, w *workspace) string {
	dir, module := shortDir(t), installed(t, "tpm2-pkcs11", "/usr/lib/*/pkcs11/libtpm2_pkcs11.so")
	w.daemon(dir+"/tpm.ctrl", testkit.Tool(t, "swtpm"), "socket", "--tpm2", "--tpmstate", "dir="+dir, "--flags", "not-need-init,startup-clear",
		"--server", "type=unixio,path="+dir+"/tpm", "--ctrl", "type=unixio,path="+dir+"/tpm.ctrl")
	tcti := "swtpm:path=" + dir + "/tpm"
	w.env = append(w.env, "TPM2_PKCS11_TCTI="+tcti, "TPM2TOOLS_TCTI="+tcti, "TPM2_PKCS11_STORE="+dir, "TPM2_PKCS11_BACKEND=esysdb")
	return initToken(w, module)
}

func startOpenCryptoki(t *testing.T, w *workspace) string {
	dir, unpacked := shortDir(t), filepath.Join(testkit.Root(), ".tools", "pkcsslotd")
	module := installed(t, "opencryptoki", unpacked+"/usr/lib/*/libopencryptoki.so.0")
	name := filepath.Base(dir) // which its shared memory gets too
	w.sh(fmt.Sprintf(`cd %s; mkdir -p usr/sbin etc/opencryptoki var/run var/log/opencryptoki var/lock/opencryptoki/swtok var/lock/opencryptoki/%[2]s var/lib/opencryptoki/%[2]s/TOK_OBJ
		touch usr/sbin/pkcsslotd
		printf 'version opencryptoki-3.1\nslot 0\n{\nstdll = libpkcs11_sw.so\ntokname = %[2]s\n}\n' > etc/opencryptoki/opencryptoki.conf`, dir, name))
	w.env = append(w.env, "RELOCATE="+dir, "LD_PRELOAD="+testkit.Library(t, "relocate"), "LD_LIBRARY_PATH="+filepath.Dir(module))
	w.daemon(dir+"/var/run/pkcsslotd.socket", unpacked+"/usr/sbin/pkcsslotd", "-f")
	t.Cleanup(func() { os.Remove("/dev/shm/var.lib.opencryptoki." + name) })
	return initToken(w, module)
}

func TestPeerOtherPeoplesTokens(t *testing.T) {
	newer := filepath.Join(testkit.Root(), ".tools", "nss")
	for name, start := range map[string]func(*testing.T, *workspace) string{
		"NSS 3.87":     startNSS("/usr/bin/certutil", "/usr/lib/*/libsoftokn3.so"),
		"NSS 3.118":    startNSS(newer+"/bin/certutil", newer+"/lib/libsoftokn3.so"),
		"tpm2-pkcs11":  startTPM,
		"openCryptoki": startOpenCryptoki,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorkspace(t).with("PIN=" + tokenPIN)
			settings := start(t, w)
			var variables []string
			for _, variable := range w.env {
				variables = append(variables, fmt.Sprintf("%q,", strings.Split(variable, "=")[0]))
			}
			w.configure(fmt.Sprintf("[[interceptor]]\nname = \"token\"\nplugin = \"pkcs11\"\nenv = %v\nconfig = { %s, pin_source = \"env:PIN\" }", variables, settings))
			w.write("blob", "text")
			lacks := strings.Fields(strings.NewReplacer("`", "", ",", "").Replace(firstGroup(`\| `+name+`[^|]*\|([^|]*)\|`, readDoc("../../docs/pkcs11.md"))))
			for _, algorithm := range interceptor.Algorithms() {
				isLacking := slices.ContainsFunc(lacks, func(start string) bool { return strings.HasPrefix(string(algorithm), start) })
				t.Run(string(algorithm), func(t *testing.T) {
					own := *w
					own.t = t
					own.useKeyOnToken(algorithm, isLacking)
				})
			}
		})
	}
}

func (w *workspace) useKeyOnToken(algorithm interceptor.Algorithm, isLacking bool) {
	id := strings.ToLower(string(algorithm))
	generate := []string{"key", "generate", id, "--algorithm", string(algorithm)}
	if algorithm.IsRSA() {
		generate = append(generate, "--rsa-bits", "2048")
	}
	if isLacking {
		if out, err := w.command(generate...).CombinedOutput(); err == nil || countMatches(`C_\w+ gave CKR_`, string(out)) != 1 {
			w.t.Errorf("%v: %s", err, out)
		}
		w.exits(exitUsage, "key", "pin", id) // nothing is left
		return
	}
	w.run(generate...)
	w.run("key", "pin", id, "--algorithm", string(algorithm), "--root", w.t.TempDir())
	w.run("sign-blob", "blob", "-i", id)
	w.run("key", "rotate", id, "--generate")
	w.says(0, "retired", "verify-blob", "blob", "-i", id)
	w.run("sign-blob", "blob", "-i", id)
	w.run("plugin", "check", "token", "-i", id)
}
