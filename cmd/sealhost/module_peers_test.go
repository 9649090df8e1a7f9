//go:build peers && linux

package main

import (
	"archive/zip"
	"crypto/tls"
	"crypto/x509"
	"debug/pe"
	"encoding/binary"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/testkit"
	"github.com/sealhost/sealhost/testdata/vouchers"
)

// recipes returns the sh blocks of a page of the manual, by their headings.
func recipes(page string) map[string][]string {
	blocks := map[string][]string{}
	for _, section := range strings.Split(readDoc(filepath.Join(testkit.Root(), "docs", page)), "\n## ")[1:] {
		heading, _, _ := strings.Cut(section, "\n")
		blocks[heading] = codeBlocks(section, "sh")
	}
	return blocks
}

// A workshop is a runner on which the recipes of the module's page are followed.
type workshop struct {
	*desk
	recipes map[string][]string
	// prelude has the lines of all recipes that only set variables.
	prelude string
}

func newWorkshop(d *desk, isRSA bool) *workshop {
	t := d.t.(*testing.T)
	s := &workshop{desk: d, recipes: recipes("module.md")}
	setUp := s.recipes["Set up"]
	generate := substitute(t, setUp[0], "--usage blob", "--usage blob --rsa-bits 2048")
	if !isRSA {
		generate = regexp.MustCompile(`--algorithm .*`).ReplaceAllString(setUp[0], "--algorithm ECDSA-P256-SHA256")
	}
	d.keeper.sh(generate + issueFromATestCA + setUp[1])
	d.write("root.pem", d.keeper.read("root.pem"))
	s.prelude = substitute(t, setUp[2], "/usr/lib/sealhost/libsealhost.so", testkit.Module(t)) +
		firstGroup(`(?s)(export .*?private'\n)`, s.recipes["Windows programs"][0]) +
		firstGroup(`(printf .*\n)`, s.recipes["JARs"][0])
	d.write("app.jar", zipOf("Main.class"))
	d.write("app.apk", zipOf("AndroidManifest.xml", "classes.dex"))
	return s
}

// follow runs a recipe, and demands signatures by the program, and phrases in the output.
func (s *workshop) follow(heading, program string, phrases ...string) {
	s.t.Helper()
	before := len(s.keeper.blobEntries("code"))
	wantPhrases(s.t, s.sh(s.prelude+strings.Join(s.recipes[heading], "")), phrases...)
	s.signedSince(before, program)
}

func (s *workshop) signedSince(before int, program string) (entries []*audit.Entry) {
	s.t.Helper()
	entries = s.keeper.blobEntries("code")[before:]
	if len(entries) == 0 || slices.ContainsFunc(entries, func(e *audit.Entry) bool { return e.Subject != program || e.Interceptor != "softhsm" }) {
		s.t.Errorf("want entries of %s:\n%s", program, s.keeper.run("audit", "log"))
	}
	return entries
}

func zipOf(names ...string) string {
	var file strings.Builder
	archive := zip.NewWriter(&file)
	for _, name := range names {
		fmt.Fprint(testkit.Must(archive.Create(name)), "the content of ", name)
	}
	archive.Close()
	return file.String()
}

// smallPE returns a Windows program, or a boot loader, of one section.
func smallPE() string {
	file := make([]byte, 1024)
	copy(file, "MZ")
	file[0x3c] = 0x40
	headers := testkit.Must(binary.Append([]byte("PE\x00\x00"), binary.LittleEndian, struct {
		pe.FileHeader
		pe.OptionalHeader64
		pe.SectionHeader32
	}{
		pe.FileHeader{Machine: pe.IMAGE_FILE_MACHINE_AMD64, NumberOfSections: 1, SizeOfOptionalHeader: 240, Characteristics: 0x22},
		pe.OptionalHeader64{Magic: 0x20b, SectionAlignment: 4096, FileAlignment: 512, SizeOfImage: 8192, SizeOfHeaders: 512, Subsystem: 10, NumberOfRvaAndSizes: 16},
		pe.SectionHeader32{Name: [8]byte{'.', 't'}, VirtualSize: 1, VirtualAddress: 4096, SizeOfRawData: 512, PointerToRawData: 512},
	}))
	copy(file[0x40:], headers)
	return string(file)
}

func smallPDF() string {
	file, index := "%PDF-1.7\n", "xref\n0 4\n0000000000 65535 f \n"
	for i, object := range []string{"/Type/Catalog/Pages 2 0 R", "/Type/Pages/Kids[3 0 R]/Count 1", "/Type/Page/Parent 2 0 R/MediaBox[0 0 200 200]"} {
		index += fmt.Sprintf("%010d 00000 n \n", len(file))
		file += fmt.Sprintf("%d 0 obj\n<<%s>>\nendobj\n", i+1, object)
	}
	return fmt.Sprintf("%s%strailer\n<</Size 4/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF\n", file, index, len(file))
}

// startDaemon runs a server until the test ends, and returns once it listens.
func (w *workspace) startDaemon(cmd *exec.Cmd, address *net.TCPAddr) {
	j := w.startJob(cmd)
	w.t.Cleanup(func() { _, _ = j.Process.Signal(syscall.SIGTERM), j.Wait() })
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		if conn, err := net.DialTCP("tcp", nil, address); err == nil {
			conn.Close()
			return
		} else if time.Now().After(deadline) {
			w.t.Fatalf("%s did not start:\n%s", cmd, readDoc(j.log))
		}
	}
}

func (s *workshop) serveTLS() {
	address := testkit.FreeAddress()
	cmd := exec.Command("sh", "-euc", s.prelude+strings.Replace(s.recipes["nginx"][0], " nginx -p", " exec nginx -p", 1))
	cmd.Dir, cmd.Env = s.dir, s.with("ADDRESS="+address.String()).env
	s.startDaemon(cmd, address)
	before, roots := len(s.keeper.blobEntries("code")), x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(s.read("root.pem")))
	var clients sync.WaitGroup
	for _, version := range slices.Repeat([]uint16{tls.VersionTLS12, tls.VersionTLS13}, 10) {
		clients.Go(func() {
			config := &tls.Config{RootCAs: roots, ServerName: "localhost", MinVersion: version, MaxVersion: version}
			client := http.Client{Timeout: time.Minute, Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
			if resp, err := client.Get("https://" + address.String()); err != nil {
				s.t.Errorf("%s: %v\n%s", tls.VersionName(version), err, s.read("error.log"))
			} else {
				resp.Body.Close()
			}
		})
	}
	clients.Wait()
	if handshakes := len(s.signedSince(before, "nginx")); handshakes != 20 {
		s.t.Errorf("%d of 20 handshakes are on record", handshakes)
	}
	// This one offers only PKCS#1 v1.5.
	wantPhrases(s.t, s.sh("openssl s_client -connect "+address.String()+" -tls1_2 -sigalgs RSA+SHA256:ECDSA+SHA256 -CAfile root.pem -verify_return_error </dev/null"), "Verify return code: 0")
}

// startSSHD accepts the identity's key. As root it would need a user and folders of the system's.
func (s *workshop) startSSHD() {
	address, account := testkit.FreeAddress(), pgtest.ServerUser(s.t)
	dir := testkit.Must(os.MkdirTemp("", "sshd"))
	s.t.Cleanup(func() { os.RemoveAll(dir) })
	uid := os.Getuid()
	if account != nil {
		uid = int(account.Uid)
	}
	s.with("DIR="+dir, fmt.Sprint("OWNER=", uid)).sh(`cd "$DIR"; cp "$(command -v sshd)" .; ssh-keygen -q -t ed25519 -N '' -f host
		sealhost key show code --format ssh > authorized; chown -R $OWNER .`)
	cmd := exec.Command(filepath.Join(dir, "sshd"), "-De", "-f", os.DevNull, "-h", filepath.Join(dir, "host"), "-o", "ListenAddress="+address.String(),
		"-o", "AuthorizedKeysFile="+filepath.Join(dir, "authorized"), "-o", "StrictModes=no", "-o", "PidFile=none", "-o", "AuthenticationMethods=publickey")
	cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Credential: account}
	s.startDaemon(cmd, address)
	s.write("known", fmt.Sprintf("[127.0.0.1]:%d %s", address.Port, readDoc(filepath.Join(dir, "host.pub"))))
	s.prelude += fmt.Sprintf("TARGET=ssh://%s@%s\n", testkit.Must(user.LookupId(strconv.Itoa(uid))).Username, address) +
		"ssh() { command ssh -F none -o UserKnownHostsFile=known -o IdentityFile=none -o BatchMode=yes \"$@\"; }\n"
}

func TestPeerModuleRecipes(t *testing.T) {
	t.Parallel()
	for _, tool := range []string{"keytool", "jarsigner", "apksigner", "osslsigncode", "sbsign", "openssl", "pdfsig", "certutil", "nginx", "ssh", "sshd"} {
		testkit.Tool(t, tool)
	}
	for _, kind := range []string{"RSA", "P-256"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			s := newWorkshop(newRunnerDesk(t), kind == "RSA")
			authority := vouchers.StartAuthority(t, vouchers.AuthorityOptions{})
			s.env = append(s.env, "TSA="+authority.URL)
			s.write("tsa.pem", readDoc(authority.Root))
			s.write("app.exe", smallPE())
			s.write("boot.efi", smallPE())
			s.write("app.tar", "a release")
			s.write("report.pdf", smallPDF())

			s.follow("JARs", "jarsigner", "Alias name: code", "Certificate chain length: 3", "jar verified")
			s.follow("Android apps", "java", "(APK Signature Scheme v3): true")
			s.follow("Windows programs", "osslsigncode", "Timestamp Server Signature verification: ok", "Signature verification: ok")
			s.follow("CMS", "openssl", "Verification successful")
			s.startSSHD()
			s.follow("SSH logins", "ssh")
			if kind == "RSA" {
				s.follow("Boot loaders", "sbsign", "Signature verification OK")
			} else { // see the manual
				s.prelude += `pdfsig() { for try in $(seq 60); do command pdfsig "$@" && return; rm -f signed.pdf; done; false; }` + "\n"
			}
			s.follow("PDFs", "pdfsig", "Signature is Valid", "Certificate is Trusted")
			s.serveTLS()
			s.keeper.run("audit", "verify")
		})
	}
}

func TestPeerJavaWithPSSAndWithoutAChain(t *testing.T) {
	t.Parallel()
	testkit.Tool(t, "jarsigner")
	s := newWorkshop(newRunnerDesk(t), true)
	s.recipes["JARs"][0] = substitute(t, s.recipes["JARs"][0], "jarsigner $store", "jarsigner -sigalg RSASSA-PSS $store")
	s.follow("JARs", "jarsigner", "jar verified")
	s.keeper.run("key", "rotate", "code", "--generate")
	s.shFails(regexp.MustCompile(`sealhost key show .*`).ReplaceAllString(s.prelude, "")+s.recipes["JARs"][0], "has no X.509 chain", "sealhost key x509 code")
}
