//go:build peers

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/sealhost/sealhost/testdata/testkit"
)

const useInstalled = `
	mkdir -p work/runs/r && cd work && echo '{}' > runs/r/run.jsonl
	sealhost key generate system_id
	sealhost certify --run-id r
	sealhost gate --run-id r
	eval "$(sealhost softhsm init ../hsm --key hsm-ci)"
	sealhost certify --run-id r --identity hsm-ci
	sealhost gate --run-id r --signer hsm-ci`

// The clone is of the last commit, so this tests what a user would get.
func TestPeerInstall(t *testing.T) {
	testkit.Tool(t, "softhsm2-util")
	testkit.Tool(t, "dpkg-deb")
	if _, err := os.Stat(filepath.Join(testkit.Root(), ".git")); err != nil {
		testkit.Missing(t, "the git repository")
	}
	source := t.TempDir()
	shell := func(t *testing.T, dir, script string) {
		cmd := exec.Command("sh", "-euc", script)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "SOURCE="+source, "SEALHOST_CONFIG="+os.DevNull, "MAKEFLAGS=",
			"ORIGIN=file://"+testkit.Root(), "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH)
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
	}
	shell(t, source, `git clone -q "$ORIGIN" clone && cd clone && make install dist PREFIX="$SOURCE/prefix"
		mv dist .. && cd .. && rm -rf clone && cd dist && sha256sum -c SHA256SUMS`)
	for name, install := range map[string]string{
		"clone":   `PATH=$SOURCE/prefix/bin:$PATH`,
		"archive": `tar xzf "$SOURCE"/dist/*.tar.gz && mkdir links && ln -s "$PWD"/sealhost_*/bin/sealhost links && PATH=$PWD/links:$PATH`,
		"deb":     `dpkg-deb -x "$SOURCE"/dist/*.deb root && PATH=$PWD/root/usr/bin:$PATH`,
	} {
		t.Run(name, func(t *testing.T) { shell(t, t.TempDir(), install+useInstalled) })
	}
}

func TestPeerCrossBuilds(t *testing.T) {
	for _, platform := range [][2]string{{"darwin", "arm64"}, {"windows", "amd64"}, {"linux", "arm64"}} {
		cmd := exec.Command("go", "build", "-o", os.DevNull, ".")
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+platform[0], "GOARCH="+platform[1])
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%v: %v\n%s", platform, err, out)
		}
	}
}
