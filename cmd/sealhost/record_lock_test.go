package main

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/gofrs/flock"

	"github.com/sealhost/sealhost/testdata/testkit"
)

// lockChain takes the lock as a writer would, whose disk then hangs.
func (s *site) lockChain() (unlock func()) {
	lock := flock.New(s.path(chainFile + ".lock"))
	testkit.OK(s.t, lock.Lock())
	unlock = func() { testkit.OK(s.t, lock.Close()) }
	s.t.Cleanup(unlock)
	return unlock
}

func TestALineIsNotServedBeforeItIsDurable(t *testing.T) {
	s := newSite(t, nil)
	s.start()
	s.work()

	// A copy of the workspace makes the line that would come next.
	twin := newWorkspace(t)
	testkit.CopyTree(t, twin.path(".aes"), s.path(".aes"))
	twin.write("unflushed", "text")
	twin.run("sign-blob", "unflushed", "-i", "k")

	unlock := s.lockChain()
	chain := testkit.Must(os.OpenFile(s.path(chainFile), os.O_WRONLY|os.O_APPEND, 0))
	defer chain.Close()
	durable := s.read(chainFile)
	testkit.Must(chain.WriteString(strings.TrimPrefix(twin.read(chainFile), durable)))
	if status, served := s.ask("/v1/audit/entries", ""); served != durable {
		t.Errorf("status %d, and not just the durable lines:\n%s", status, served)
	}
	if log := s.run("audit", "log", "--json"); log != durable {
		t.Errorf("audit log has not just the durable lines:\n%s", log)
	}
	unlock()
	s.shows("/v1/audit/entries", "unflushed")
}

func TestASignatureWhoseAppendTimedOutIsOnRecordAsWithheld(t *testing.T) {
	s := newSite(t, withHeldKey)
	s.start()
	finish := s.stall(func() { s.sign(http.StatusServiceUnavailable) })
	unlock := s.lockChain()
	finish()
	unlock()
	s.shows("/v1/audit/entries", "is withheld")
	if log := s.run("audit", "log", "--outcome", "ok", "--purpose", "blob"); log != "" {
		t.Errorf("the chain says that it was released:\n%s", log)
	}
	s.resumed(recordLogs[0])
}
