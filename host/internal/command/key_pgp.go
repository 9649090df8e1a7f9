package command

import (
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/internal/format/pgp"
	"github.com/sealhost/sealhost/host/registry"
)

func (a *app) keyPGPCommand() *cobra.Command {
	change := &api.KeyChange{Action: "pgp"}
	var created timeFlag
	var expires expiryFlag
	var revocation bool
	run := func(ctx context.Context, s *session.Session, args []string) error {
		if revocation {
			return a.printRevocation(ctx, s, args[0])
		}
		if err := pgp.CheckUserIDs(change.UserIDs); err != nil { // JSON would change what is not UTF-8
			return err
		}
		change.Identity, change.Created, change.Expires = args[0], created.Time, expires.time
		key, err := s.ChangeKey(ctx, change)
		if err == nil {
			err = pgp.CheckHas(args[0], key.Key)
		}
		if err != nil {
			return err
		}
		return report(a, key, func() { a.printTable(pgpRows("", key.PGP)) })
	}
	cmd := a.serviceCommand("pgp ID", "Make or change the key's OpenPGP certificate", run)
	flags := cmd.Flags()
	flags.StringArrayVar(&change.UserIDs, "user-id", nil,
		"add this `user`, such as 'Acme <rel@acme.example>' (repeatable; the first is primary)")
	flags.Var(&expires, "expires", "`when` it ends: a date, a span such as 90d or 2y, or never")
	flags.Var(&created, "created",
		"the key's creation `time` in gpg, to keep its fingerprint (default: an hour before the pin)")
	flags.BoolVar(&change.Replace, "replace", false, "start over, with only what the other flags give")
	flags.BoolVar(&revocation, "revocation", false, "print a revocation certificate, and change nothing")
	for _, change := range []string{"user-id", "expires", "created", "replace"} {
		cmd.MarkFlagsMutuallyExclusive("revocation", change)
	}
	return cmd
}

func pgpRows(indent string, c *registry.PGP) [][]string {
	rows := [][]string{{indent + "OpenPGP fingerprint", c.Fingerprint.String()}}
	for _, id := range c.UserIDs() {
		rows = append(rows, []string{indent + "OpenPGP user ID", id})
	}
	return append(rows, []string{indent + "OpenPGP expires", c.Expiry()})
}

func (a *app) printRevocation(ctx context.Context, s *session.Session, identity string) error {
	key, err := api.ActiveKey(ctx, s, identity)
	if err != nil {
		return err
	}
	text, err := pgp.Revocation(ctx, s, identity, key)
	if err != nil {
		return err
	}
	a.notef("note: keep this secret; whoever publishes it revokes %v for good", key.PGP.Fingerprint)
	return report(a, struct {
		Identity    string               `json:"identity"`
		Fingerprint registry.Fingerprint `json:"fingerprint"`
		Revocation  string               `json:"revocation"`
		AuditSeq    int64                `json:"audit_seq"`
	}{identity, key.PGP.Fingerprint, string(text), s.LastEntry()}, func() { fmt.Fprintf(a.result(), "%s", text) })
}

// An expiryFlag is a time, or one of gpg's spans, or never, which is the zero time.
type expiryFlag struct {
	time *time.Time
	text string
}

func (e *expiryFlag) Type() string   { return "when" }
func (e *expiryFlag) String() string { return e.text }

func (e *expiryFlag) Set(text string) error {
	e.text, text = text, strings.ToLower(strings.TrimSpace(text))
	var when timeFlag
	if span := regexp.MustCompile(`^(\d{1,5})([dwmy])$`).FindStringSubmatch(text); span != nil {
		// It counts from the end of today, so that a second try signs the same.
		n, _ := strconv.Atoi(span[1])
		of := map[string]int{span[2]: n}
		when.Time = time.Now().UTC().Truncate(24*time.Hour).AddDate(of["y"], of["m"], 7*of["w"]+of["d"]+1)
	} else if text != "never" && text != "0" && when.Set(text) != nil {
		return errors.New("write it like 2029-01-31, 90d, 2y or never")
	}
	if when.Unix() > math.MaxUint32 {
		return errors.New("OpenPGP has no time past 2106")
	}
	e.time = &when.Time
	return nil
}
