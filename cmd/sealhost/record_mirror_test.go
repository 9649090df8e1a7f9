package main

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/testdata/testkit"
)

func (s *site) objects() int { return len(testkit.Must(os.ReadDir(s.path("bucket")))) }

func TestTheMirrorStopsARestoredBackup(t *testing.T) {
	t.Parallel()
	// With all of .aes, the marks go back too, and only the mirror knows better.
	for name, dir := range map[string]string{"folder": ".aes/audit", "everything": ".aes"} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, withMirror)
			restore := s.backUp(dir)
			s.start()
			s.work()
			s.server.kill()
			restore()
			older, objects := s.read(chainFile), s.objects()

			s.start()
			for range 3 {
				s.sign(http.StatusServiceUnavailable)
				s.says(exitUnfinished, "sealhost audit restore", "sign-blob", "blob", "-i", "k")
			}
			s.shows("/readyz", `"ready":false`)
			s.says(exitFailed, "audit restore", "doctor")
			s.exits(exitUnfinished, "audit", "mirror")
			if s.read(chainFile) != older {
				t.Error("the backup was appended to")
			}
			if s.objects() != objects {
				t.Error("something was sent to the mirror")
			}

			s.says(0, "restored", "audit", "restore")
			s.resumed(recordLogs[0])
			s.says(0, "lags by 0", "audit", "verify", "--mirror")
		})
	}
}

func TestRestoreFromAMirrorWithTwoHistories(t *testing.T) {
	s := newSite(t, withMirror)
	restoreRecord, restoreBucket := s.backUp(".aes"), s.backUp("bucket")
	s.start()
	s.work()
	s.server.drain()
	s.move("bucket", "first")

	// The second history is sent in one piece, so its name is not taken: the first
	// one's first piece has at most the server's config entry and one signature.
	restoreRecord()
	restoreBucket()
	settings := s.read("hsm/config.toml")
	s.write("hsm/config.toml", "")
	var second []string
	for range 3 {
		second = append(second, firstGroup(`"signature": "(\w+)"`, s.run("sign-blob", "blob", "-i", "k", "--json")))
	}
	s.write("hsm/config.toml", settings)
	s.run("audit", "mirror")
	for _, object := range testkit.Must(os.ReadDir(s.path("first"))) {
		s.move("first/"+object.Name(), "bucket/"+object.Name())
	}

	s.exits(exitFailed, "audit", "verify", "--mirror")
	s.says(exitUnfinished, "sealhost audit restore", "sign-blob", "blob", "-i", "k")
	s.says(0, "restored", "audit", "restore")
	s.start()
	s.resumed(recordLogs[0])
	s.says(0, "resumed it, and has kept those lines", "audit", "verify", "--mirror")
	log := s.run("audit", "log", "--json")
	for _, signature := range second {
		if !strings.Contains(log, hashOf(signature)) {
			t.Errorf("the second history's signature %s is not on record", signature)
		}
	}
}

func TestABackupFromBeforeARestoreIsStopped(t *testing.T) {
	s := newSite(t, withMirror)
	restore := s.backUp(".aes")
	s.remove(chainFile)
	s.run("audit", "restore")
	signature := firstGroup(`"signature": "(\w+)"`, s.run("sign-blob", "blob", "-i", "k", "--json"))
	restore()
	s.says(exitUnfinished, "the mirror's newer chain", "sign-blob", "blob", "-i", "k")
	s.run("audit", "restore")
	s.run("sign-blob", "blob", "-i", "k")
	s.says(0, hashOf(signature), "audit", "log", "--json")
	s.run("audit", "verify", "--mirror")
}
