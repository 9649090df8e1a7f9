package format

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/format/pubfile"
	"github.com/sealhost/sealhost/host/internal/format/subject"
	"github.com/sealhost/sealhost/host/internal/text"
	"github.com/sealhost/sealhost/host/registry"
)

// The limits on an X.509 chain, which must fit an entry, and on a file that has one.
const (
	maxChainBytes = 24 << 10
	maxOffered    = 64
	maxDays       = 36500
)

// An X509Chain is a key's certificate, and then each one's issuer.
type X509Chain struct {
	members []*x509.Certificate
	// Unused counts the certificates that came with it, and are no part of it.
	Unused int
}

// DER returns its members, leaf first.
func (c *X509Chain) DER() (all [][]byte) {
	for _, member := range c.members {
		all = append(all, member.Raw)
	}
	return all
}

// Name returns the leaf's subject.
func (c *X509Chain) Name() string { return text.Clip(c.members[0].Subject.String(), api.MaxSubject) }

// X509Name returns the subject of a key's leaf, or "".
func X509Name(key *registry.Key) string {
	members, _ := x509.ParseCertificates(slices.Concat(key.X509...))
	if len(members) == 0 {
		return ""
	}
	return (&X509Chain{members: members}).Name()
}

// String tells an approver of it.
func (c *X509Chain) String() string {
	leaf := c.members[0]
	return fmt.Sprintf("of %d for %q, issued by %.300q until %s, whose DER has the SHA-256 %x",
		len(c.members), c.Name(), leaf.Issuer,
		leaf.NotAfter.Format(time.DateOnly), sha256.Sum256(slices.Concat(c.DER()...)))
}

// ReadX509Chain finds the key's chain in a file, whatever the order there.
func ReadX509Chain(file []byte, key *registry.Key) (*X509Chain, error) {
	offered, err := pubfile.X509(file)
	if err != nil {
		return nil, err
	}
	// Of two that could be the issuer, a valid root comes first, since it needs no other that
	// could expire. Next is the one that lasts longer.
	now := time.Now()
	rank := func(c *x509.Certificate) int {
		if bytes.Equal(c.RawSubject, c.RawIssuer) && c.NotAfter.After(now) {
			return 0
		}
		return 1
	}
	slices.SortFunc(offered, func(a, b *x509.Certificate) int {
		return cmp.Or(rank(a)-rank(b), b.NotAfter.Compare(a.NotAfter), bytes.Compare(a.Raw, b.Raw))
	})
	if offered = slices.CompactFunc(offered, (*x509.Certificate).Equal); len(offered) > maxOffered {
		return nil, invalid("it has more than %d X.509 certificates", maxOffered).
			WithHint("keep only the key's own, and its issuers'")
	}
	isLeaf := func(c *x509.Certificate) bool { return bytes.Equal(c.RawSubjectPublicKeyInfo, key.SPKI) }
	next := slices.IndexFunc(offered, isLeaf)
	if next < 0 {
		return nil, invalid("none of its X.509 certificates is for the pinned key %.16s", key.ID).
			WithHint("was the key rotated since the request? Send the CA a new one from: sealhost csr")
	}
	if slices.ContainsFunc(offered[next+1:], isLeaf) {
		return nil, invalid("more than one of its X.509 certificates is for the pinned key").
			WithHint("keep only the one that is to be used, and its issuers'")
	}
	chain, size := &X509Chain{}, 0
	for next >= 0 {
		last := offered[next]
		chain.members, size = append(chain.members, last), size+len(last.Raw)
		offered = slices.Delete(offered, next, next+1)
		next = slices.IndexFunc(offered,
			func(c *x509.Certificate) bool { return issued(c, last) && !issued(last, last) })
	}
	if size > maxChainBytes {
		return nil, invalid("its X.509 chain is larger than the limit of 24 KiB").WithHint("leave out the root")
	}
	chain.Unused = len(offered)
	return chain, nil
}

// issued goes by the name alone where the signature is of a kind that cannot be checked here.
func issued(issuer, c *x509.Certificate) bool {
	if !bytes.Equal(issuer.RawSubject, c.RawIssuer) {
		return false
	}
	err := issuer.CheckSignature(c.SignatureAlgorithm, c.RawTBSCertificate, c.Signature)
	return err == nil || errors.Is(err, x509.ErrUnsupportedAlgorithm)
}

// CheckSelfSign finds what is wrong with the arguments of [SelfSign].
func CheckSelfSign(name string, days int) error {
	if len(name) > api.MaxSubject {
		return invalid("--self-sign is longer than the limit of 1,024 bytes")
	}
	_, err := encodeName("--self-sign", name)
	if err == nil && (days < 1 || days > maxDays) {
		return invalid("--days must be from 1 to %d", maxDays)
	}
	return err
}

// SelfSign returns a chain of one certificate, which lasts to the end of its last day.
// Within a day the same is signed each time, so that a second try uses the first's approval.
func SelfSign(name string, days int, open func(subject string) (*api.Signer, error)) (*X509Chain, error) {
	if err := CheckSelfSign(name, days); err != nil {
		return nil, err
	}
	rawName, _ := encodeName("", name)
	signer, err := open(subject.SelfSigned(name, days))
	if err != nil {
		return nil, err
	}
	today := time.Now().UTC().Truncate(24 * time.Hour)
	serial := sha256.Sum256(fmt.Append(nil, signer.KeyID(), today, days, rawName))
	template := &x509.Certificate{
		SerialNumber: new(big.Int).SetBytes(serial[:16]), RawSubject: rawName,
		NotBefore: today, NotAfter: today.AddDate(0, 0, days+1).Add(-time.Second),
		SignatureAlgorithm: signer.Algorithm().X509(), BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, signer.Public(), signer)
	if err != nil {
		return nil, err
	}
	c, err := x509.ParseCertificate(der)
	return &X509Chain{members: []*x509.Certificate{c}}, err
}
