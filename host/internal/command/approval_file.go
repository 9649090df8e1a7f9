package command

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/format/pgp"
	"github.com/sealhost/sealhost/interceptor"
)

// approvalFor returns a request, which must be for each of the files. If it lists files,
// they must be all of those.
func (a *app) approvalFor(ctx context.Context, s api.Service, id string, files []string) (*audit.Approval, error) {
	r, err := s.Approval(ctx, id)
	switch {
	case err != nil || len(files) == 0:
		return r, err
	case r.Window != nil && len(r.Window.Files) > 0:
		return r, a.checkFiles(r, files)
	case r.Window != nil || r.Change != "":
		return nil, interceptor.Errorf(interceptor.Denied, "request %s is for no file, but for %s", r.ID, r.Kind())
	}
	for _, file := range files {
		if err := a.checkFile(r, file); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// checkBeforeApproving demands the files of a window whose SHA-256s do not say all that it allows.
func (a *app) checkBeforeApproving(ctx context.Context, s api.Service, id string, files []string) error {
	r, err := a.approvalFor(ctx, s, id, files)
	switch {
	case len(files) > 0:
		return err
	case err == nil && r.Window.HasLongerDigests():
		return usagef("request %s lists longer digests too, and only the files show that those are theirs", id).
			WithHint("give --file for each")
	}
	return nil // the decision meets the same error, and is on record
}

func (a *app) digestFile(path string) (audit.FileDigests, error) {
	in, err := a.open(path)
	if err != nil {
		return audit.FileDigests{}, err
	}
	defer in.Close()
	digests, err := audit.DigestFile(in)
	if err != nil {
		return digests, usagef("%w", err)
	}
	return digests, nil
}

func (a *app) checkFiles(r *audit.Approval, paths []string) error {
	unseen := slices.Clone(r.Window.Files)
	for _, path := range paths {
		own, err := a.digestFile(path)
		if err != nil {
			return err
		}
		isOwn := func(f audit.FileDigests) bool {
			return f.SHA256 == own.SHA256 && cmp.Or(f.SHA384, own.SHA384) == own.SHA384 &&
				cmp.Or(f.SHA512, own.SHA512) == own.SHA512
		}
		if slices.ContainsFunc(unseen, func(f audit.FileDigests) bool { return f.SHA256 == own.SHA256 && !isOwn(f) }) {
			return interceptor.Errorf(interceptor.Denied,
				"request %s has the SHA-256 of %s, with a longer digest of other bytes", r.ID, path).WithHint("deny it")
		}
		if !slices.ContainsFunc(r.Window.Files, isOwn) {
			return interceptor.Errorf(interceptor.Denied, "request %s is not for %s, whose SHA-256 is %s",
				r.ID, path, own.SHA256).WithHint("ask %s for the very bytes", r.Caller)
		}
		unseen = slices.DeleteFunc(unseen, isOwn)
	}
	if len(unseen) > 0 {
		return interceptor.Errorf(interceptor.Denied, "request %s is also for %d more, such as the SHA-256 %s",
			r.ID, len(unseen), unseen[0].SHA256).WithHint("give --file for each of its files")
	}
	return nil
}

// checkFile returns an error unless the request is for the contents of a file.
func (a *app) checkFile(r *audit.Approval, path string) error {
	in, err := a.open(path)
	if err != nil {
		return err
	}
	defer in.Close()
	if r.SignedAs != "" {
		if err := pgp.CheckName(in, r.SignedAs); err != nil {
			return interceptor.Errorf(interceptor.Denied, "request %s is not for %s: %w", r.ID, path, err).
				WithHint("ask %s for the very bytes", r.Caller)
		}
		return nil
	}
	forms := []io.Reader{in}
	hint := "a tool such as git or cosign sign has a statement about the artefact signed, and not the artefact"
	if r.Purpose == interceptor.Certificate {
		hint = "certify keeps them in reports/pending"
		if forms, err = certificateForms(in); err != nil {
			return usagef("%s: %w", path, err)
		}
	}
	requested := new(audit.Entry)
	requested.ArtefactSHA256 = r.ArtefactSHA256
	requested.PayloadSHA256, requested.PayloadKind = r.PayloadSHA256, r.PayloadKind
	var whole string
	for _, form := range forms {
		digests, err := audit.DigestFile(form)
		if err != nil {
			return usagef("%w", err)
		}
		if digests.Signed(requested) {
			return nil
		}
		whole = cmp.Or(whole, digests.SHA256)
	}
	return interceptor.Errorf(interceptor.Denied, "request %s is not for %s, whose SHA-256 is %s", r.ID, path, whole).
		WithHint("ask %s for the very bytes; %s", r.Caller, hint)
}

// certificateForms returns the bytes of a certificate, and what some keys sign in
// their place.
func certificateForms(in io.Reader) (forms []io.Reader, err error) {
	signed, err := io.ReadAll(io.LimitReader(in, certificate.MaxSize+1))
	if err != nil {
		return nil, err
	}
	if len(signed) > certificate.MaxSize {
		return nil, errors.New("it is larger than a certificate can be")
	}
	for _, message := range certificate.Messages(signed) {
		forms = append(forms, bytes.NewReader(message))
	}
	return forms, nil
}
