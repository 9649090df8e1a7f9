//go:build peers && linux

package main

import (
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/testdata/testkit"
)

// The clone is of the last commit, so this tests what a user would get.
func TestPeerInstall(t *testing.T) {
	testkit.Tool(t, "softhsm2-util")
	testkit.Tool(t, "dpkg-deb")
	testkit.Tool(t, "cosign")
	if _, err := os.Stat(filepath.Join(testkit.Root(), ".git")); err != nil {
		testkit.Missing(t, "the git repository")
	}
	source := newBuildWorkspace(t)
	source.sh(`git clone -q "file://$CHECKOUT" clone && cd clone && make install dist PREFIX="$PWD/../prefix"
		mkdir ../context && cp -R $(sed -n 's/^!//p' docs/deploy/Dockerfile.dockerignore) ../context
		cd dist && sha256sum -c SHA256SUMS`)
	programs := strings.Fields(source.sh(`cd clone && go list -f '{{if eq .Name "main"}}{{.ImportPath}}{{end}}' ./cmd/...`))
	for i, program := range programs {
		programs[i] = path.Base(program)
	}
	slices.Sort(programs)
	source.sh(`mv clone/dist . && mv dist/*.deb new.deb && rm -rf clone`)

	t.Run("clone", func(t *testing.T) {
		wantPrograms(t, source.path("prefix/bin"), programs)
		signThroughCosign(t, source.path("prefix/bin"))
		signThroughModule(t, source.path("prefix"), source.path("prefix"))
		followTheReadme(t, source.path("prefix"))
	})
	t.Run("the Dockerfile's build", func(t *testing.T) {
		build := firstGroup(`RUN (make .*)`, readDoc(deployFile("Dockerfile")))
		source.on(t).sh("cd context; VERSION=v9; " + substitute(t, build, "/out", source.path("out")))
		wantPrograms(t, source.path("out/usr/local/bin"), programs)
	})
	t.Run("archive", func(t *testing.T) {
		source.on(t).sh(`mkdir archive links && tar -C archive --strip-components 1 -xzf dist/*.tar.gz
			ln -s "$PWD/archive/bin/sealhost" "$PWD/archive/bin/sigstore-kms-sealhost" links`)
		wantPrograms(t, source.path("archive/bin"), programs)
		signThroughCosign(t, source.path("links"))
		signThroughModule(t, source.path("archive"), "/usr/local")
		unpack := firstGroup("`sudo (tar .*?)`", readDoc(filepath.Join(testkit.Root(), "README.md")))
		source.on(t).sh("mkdir local; cd dist; " + substitute(t, strings.ReplaceAll(unpack, "amd64", runtime.GOARCH), "/usr/local", "../local"))
		followTheReadme(t, source.path("local"))
	})
	t.Run("deb's content", func(t *testing.T) {
		w := source.on(t)
		w.sh(`dpkg-deb -x new.deb deb`)
		wantPrograms(t, w.path("deb/usr/bin"), programs)
		signThroughModule(t, w.path("deb/usr"), "/usr")
		followTheReadme(t, w.path("deb/usr"))
		wantPhrases(t, w.sh(`dpkg-deb -f new.deb Depends`), "adduser", "ca-certificates", "libc6 (>= 2.", "procps")
		copyright := w.read("deb/usr/share/doc/sealhost/copyright")
		linked := w.sh(`go version -m deb/usr/bin | awk '$1 == "dep" { print $2, $3 } END { print "std" }' | sort -u`)
		for module := range strings.Lines(linked) {
			if !strings.Contains(copyright, "==== "+strings.TrimSpace(module)) {
				t.Errorf("the copyright file lacks %s", module)
			}
		}
		wantPhrases(t, linked, "github.com/hashicorp/go-plugin v")
	})
	t.Run("deb", func(t *testing.T) {
		inSmallRoot(t, "fresh.sh", source.path("new.deb"))
	})
	t.Run("deb over the release's", func(t *testing.T) {
		w := newBuildWorkspace(t)
		w.env = append(w.env, "RELEASED_BIN="+testkit.ReleasedBin(t), "PLATFORMS= ", "GOFLAGS=-buildvcs=false")
		w.sh(`cp -R "$("$CHECKOUT/.ci/released" source)" source && ln -s "$RELEASED_BIN" source/bin
			source/.ci/dist sealhost v0.1.0-dev.1 bin $(ls source/bin/) && mv source/dist/*.deb released.deb`)
		inSmallRoot(t, "upgrade.sh", source.path("new.deb"), w.path("released.deb"))
	})
}

// newBuildWorkspace returns one with the test's own environment, which Go needs.
func newBuildWorkspace(t *testing.T) *workspace {
	env := append(os.Environ(), "MAKEFLAGS=", "CHECKOUT="+testkit.Root(), "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH)
	return &workspace{t: t, dir: t.TempDir(), env: env}
}

// on returns the same workspace for a subtest.
func (w *workspace) on(t *testing.T) *workspace {
	same := *w
	same.t = t
	return &same
}

func wantPrograms(t *testing.T, dir string, want []string) {
	t.Helper()
	var got []string
	for _, entry := range testkit.Must(os.ReadDir(dir)) {
		got = append(got, entry.Name())
	}
	if !slices.Equal(got, want) {
		t.Errorf("%s has %q, want %q", dir, got, want)
	}
}

// signThroughCosign uses the programs in bin, and not the ones that TestMain built.
func signThroughCosign(t *testing.T, bin string) {
	d := newLocalDesk(t)
	d.env = append(d.env, "PATH="+bin+string(os.PathListSeparator)+os.Getenv("PATH"))
	d.withCosign()
	d.sh(readDoc("testdata/install/sign.sh"))
}

// followTheReadme signs a JAR by its first commands, and reads the man pages, with what is installed under prefix.
func followTheReadme(t *testing.T, prefix string) {
	testkit.Tool(t, "jarsigner")
	w := newWorkspace(t).with("PATH="+prefix+"/bin:"+os.Getenv("PATH"), "MANPATH="+prefix+"/share/man")
	w.write("app.jar", zipOf("Main.class"))
	script := readmeScript(t, "One server, one runner")
	if commands := countMatches(`(?m)^[^#\n]`, script); commands != 5 {
		t.Errorf("%d commands follow the install", commands)
	}
	script = substitute(t, script, "sudo apt install", "apt-cache show >/dev/null")
	script = substitute(t, script, "8470", strconv.Itoa(testkit.FreeAddress().Port))
	// A person does not type the next command before the server has started.
	script = substitute(t, script, " &\n", ` 2>log & trap 'kill $!; wait' EXIT; timeout 30 sh -c 'until grep -q address log; do sleep 0.1; done'`+"\n")
	wantPhrases(t, w.sh(script+"jarsigner -verify app.jar; sealhost audit log"), "jar verified", "ok release blob")
	page := w.sh("man --warnings sealhost-key-generate sealhost")
	if wantPhrases(t, page, "--rsa-bits", "sealhost-init(1)"); strings.Contains(page, "warning") {
		t.Error(page)
	}
}

// signThroughModule uses the module under dir, which p11-kit is to find under prefix.
func signThroughModule(t *testing.T, dir, prefix string) {
	w := newWorkspace(t)
	w.run("key", "generate", "k", "--algorithm", "ECDSA-P256-SHA256")
	w.with("MODULE=" + dir + "/lib/sealhost/libsealhost.so").sh(`echo a release > f; sealhost key show k --format pem > k.pem
		pkcs11-tool --module "$MODULE" --sign --mechanism ECDSA-SHA256 --signature-format openssl -i f -o f.sig
		openssl dgst -sha256 -verify k.pem -signature f.sig f`)
	wantPhrases(t, readDoc(dir+"/share/p11-kit/modules/sealhost.module"), "module: "+prefix+"/lib/sealhost/libsealhost.so\n")
}

// inSmallRoot runs a script of testdata/install that installs packages into a
// temporary Debian system. The files and cosign are in that system's /mnt.
func inSmallRoot(t *testing.T, script string, files ...string) {
	testkit.Tool(t, "apt-cache")
	asRoot := ""
	if os.Geteuid() != 0 {
		if exec.Command(testkit.Tool(t, "sudo"), "-n", "true").Run() != nil {
			testkit.Missing(t, "sudo without a password")
		}
		asRoot = "sudo -n "
	}
	users := readDoc("/etc/passwd")

	inputs := &desk{workspace: newWorkspace(t)}
	inputs.withCosign()
	inputs.env = append(inputs.env, "SCRIPTS="+testkit.Must(filepath.Abs("testdata/install")))
	inputs.sh(`mkdir bin && ln -s "$(command -v cosign)" bin && cp "$SCRIPTS"/* .`)
	for _, file := range files {
		testkit.OK(t, os.Link(file, inputs.path(filepath.Base(file))))
	}
	inputs.sh(asRoot + `env HTTPS_PROXY="$HTTPS_PROXY" PATH=/usr/sbin:/usr/bin:/sbin:/bin sh small-root.sh ` + script)
	if readDoc("/etc/passwd") != users {
		t.Error("the package has changed this machine's users")
	}
}
