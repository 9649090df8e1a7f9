package approval

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/caller"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/text"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	maxFiles = 100
	// maxListed bounds the signatures that are shown with a window.
	maxListed = 1000
)

// RequestWindow opens a request for a window, unless the same run has the same one open.
func (d *Desk) RequestWindow(ctx context.Context, req *api.WindowRequest, keyID string) (a *audit.Approval, err error) {
	window := req.Window
	words := &api.SignRequest{Subject: req.Subject, Metadata: req.Metadata}
	if err := cmp.Or(checkWindow(&window), words.CheckWords()); err != nil {
		return nil, err
	}
	e := &audit.Entry{
		Identity: req.Identity, KeyID: keyID, Caller: caller.Of(ctx), Auth: caller.AuthOf(ctx),
		Subject: text.Clip(req.Subject, api.MaxSubject), Metadata: req.Metadata,
	}
	e.Window = &window
	what := nameOf(e,
		fmt.Sprintf("window %d %d %q %q %q", window.Count, window.ForMS, window.Files, e.Subject, runOf(e.Auth)))
	_, err = d.chain.Append(ctx, func(turn chain.Turn) (request *audit.Entry, _ error) {
		rs, err := d.rules(ctx, turn.State, e)
		if err = cmp.Or(err, rs.allow(req.Identity, &window)); err != nil {
			return nil, err
		}
		if a, request, err = d.admit(ctx, turn.State, rs, e, what); a == nil || a.State == audit.Rejected {
			return nil, err
		}
		return request, nil
	})
	return a, err
}

// checkWindow also gives a window of files its count.
func checkWindow(w *audit.Window) error {
	w.Files = slices.Clone(w.Files)
	for i, f := range w.Files {
		if err := f.Check(); err != nil || f.SHA256 == "" {
			return cmp.Or[error](err, interceptor.Errorf(interceptor.Invalid, "each file needs its sha256"))
		}
		w.Files[i] = audit.FileDigests{
			SHA256: strings.ToLower(f.SHA256), SHA384: strings.ToLower(f.SHA384), SHA512: strings.ToLower(f.SHA512),
		}
		if i < maxFiles && slices.Contains(w.Files[:i], w.Files[i]) {
			return interceptor.Errorf(interceptor.Invalid, "the file with the SHA-256 %s is listed twice", f.SHA256)
		}
	}
	switch {
	case len(w.Files) > maxFiles:
		return interceptor.Errorf(interceptor.Invalid, "that is more than the limit of %d files", maxFiles).
			WithHint("sign a file of checksums, or ask for a count")
	case w.ForMS < 0 || w.ForMS > journal.MaxApprovalLife.Milliseconds():
		return interceptor.Errorf(interceptor.Invalid, "a window lasts from 1ms to 720h")
	case len(w.Files) > 0 && (w.Count == 0 || w.Count == len(w.Files)):
		w.Count = len(w.Files)
	case len(w.Files) > 0 || w.Count < 1 || w.ForMS == 0:
		return interceptor.Errorf(interceptor.Invalid,
			"a window needs either its files, or a count and how long it lasts")
	}
	return nil
}

// limit returns as much of a window as each rule allows. One of files fixes the bytes,
// so any rule allows it, for as long as one signature's approval.
func (rs rules) limit(w *audit.Window) audit.Window {
	limited := *w
	for _, rule := range rs {
		if len(w.Files) > 0 {
			limited.ForMS = min(limited.ForMS, max(rule.MaxWindowMS, rule.ExpiresMS))
		} else {
			limited.Count, limited.ForMS = min(limited.Count, rule.MaxCount), min(limited.ForMS, rule.MaxWindowMS)
		}
	}
	return limited
}

func (rs rules) allow(identity string, w *audit.Window) error {
	switch limited := rs.limit(w); {
	case len(rs) == 0:
		return interceptor.Errorf(interceptor.Invalid, "no rule covers %q, so it signs without approval", identity)
	case limited.Count == 0:
		return interceptor.Errorf(interceptor.Denied, "the rule for %q allows no window for any bytes", identity).
			WithHint("list the files with --file, or have max_count and max_window set under [[approval]]")
	case limited.Count < w.Count:
		return interceptor.Errorf(interceptor.Denied, "the rule for %q has a max_count of %d", identity, limited.Count)
	case limited.ForMS < w.ForMS:
		return interceptor.Errorf(interceptor.Denied, "the rule for %q allows at most %v", identity, limited.For()).
			WithHint("that is its max_window, or for listed files its expires if that is longer")
	}
	return nil
}

// runOf names a caller's run, as far as its token tells runs apart.
func runOf(auth *audit.Auth) string {
	switch {
	case auth == nil || auth.Method != audit.AuthOIDC:
		return ""
	case auth.Run != "":
		return fmt.Sprintf("%q %q", auth.Issuer, auth.Run)
	}
	return fmt.Sprintf("%q %q %q", auth.Issuer, auth.Subject, auth.Claims)
}

// isOwnWindow reports whether r is a window of the run and the identity that attempt a signature.
func isOwnWindow(r audit.Request, attempt *audit.Entry) bool {
	return r.Asked.Window != nil && attempt.Event == audit.EventSign && r.Asked.Caller == attempt.Caller &&
		r.Asked.Identity == attempt.Identity && runOf(r.Asked.Auth) == runOf(attempt.Auth)
}

func fitsWindow(r audit.Request, attempt *audit.Entry) bool {
	return isOwnWindow(r, attempt) && (len(r.Asked.Window.Files) == 0 || r.FileFor(attempt, false) >= 0)
}

// listSigned gives a window the signatures that have left under it.
func (d *Desk) listSigned(ctx context.Context, a *audit.Approval) error {
	for line, err := range d.lines(ctx, audit.Query{ApprovalID: a.ID}, false) {
		switch e := line.Entry; {
		case err != nil:
			return err
		case e == nil || e.Event != audit.EventSign:
		case e.Withheld != 0:
			a.Signatures = slices.DeleteFunc(a.Signatures, func(s audit.Signed) bool { return s.Seq == e.Withheld })
		case len(a.Signatures) == maxListed:
			return nil
		case e.Outcome == audit.OK:
			a.Signatures = append(a.Signatures,
				audit.Signed{Seq: e.Seq, Time: e.Time, Subject: e.Subject, ArtefactSHA256: e.CheckedSHA256()})
		}
	}
	return nil
}
