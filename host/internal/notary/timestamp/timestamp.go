// Package timestamp gets and checks the time stamps of RFC 3161. A stamp is the
// authority's whole reply in DER, as openssl ts reads it.
package timestamp

import (
	"context"
	"crypto"
	"crypto/x509"
	"encoding/asn1"
	"errors"
	"fmt"
	"math/big"
	"net/http"
	"os"
	"time"

	"github.com/notaryproject/tspclient-go"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/notary/peer"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/keytext"
)

const (
	// patience bounds each request.
	patience     = 5 * time.Second
	maxRootsFile = 4 << 20
)

// An Authority stamps data.
type Authority struct {
	URL string
	// RootsFile has the certificates that its own must lead to. It is read at each
	// use, so that a mistake in it stops only the stamps.
	RootsFile string
}

// Stamp returns the authority's time stamp for data, once that has been checked.
func (a *Authority) Stamp(ctx context.Context, data []byte) ([]byte, error) {
	roots, err := ReadRoots(a.RootsFile)
	if err != nil {
		return nil, err
	}
	request, err := tspclient.NewRequest(tspclient.RequestOptions{Content: data, HashAlgorithm: crypto.SHA256})
	if err != nil {
		return nil, err
	}
	query, err := request.MarshalBinary()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	answer, err := peer.Post(ctx, a.URL, tspclient.MediaTypeTimestampQuery, query, store.MaxStamp)
	if err != nil {
		return nil, err
	}
	if answer.Status != http.StatusOK {
		return nil, answer.Refusal()
	}
	stamp, err := Check(answer.Body, data, roots)
	if err != nil {
		return nil, fmt.Errorf("its reply is refused: %w", err)
	}
	if stamp.nonce == nil || stamp.nonce.Cmp(request.Nonce) != 0 {
		return nil, errors.New("its reply is refused: it does not have the request's nonce")
	}
	return answer.Body, nil
}

// ReadRoots reads a file of certificates.
func ReadRoots(path string) (*x509.CertPool, error) {
	var roots []*x509.Certificate
	data, err := disk.ReadRegular(os.OpenFile, path, maxRootsFile)
	if err == nil {
		roots, err = keytext.Certificates(data)
	}
	if len(roots) == 0 {
		return nil, interceptor.Errorf(interceptor.Invalid, "reading the time-stamping authority's root %s: %w",
			path, err).WithHint("the authority publishes it")
	}
	return poolOf(roots), nil
}

// A Stamp is what an authority says of some data.
type Stamp struct {
	// By is the time by which the data existed, with the stated accuracy added.
	By time.Time
	// Authority is the subject of the certificate that signed it.
	Authority string
	nonce     *big.Int
}

// Check verifies that reply is a time stamp of data, by a certificate that is for
// time stamping alone and that led to one of the roots at the stated time. It does
// not look for revocations.
//
// With nil roots the reply's own certificates are taken on trust. That finds
// damage, and proves nothing.
func Check(reply, data []byte, roots *x509.CertPool) (*Stamp, error) {
	var response tspclient.Response
	if rest, err := asn1.Unmarshal(reply, &response); err != nil || len(rest) > 0 {
		return nil, errors.New("it is not an RFC 3161 reply")
	}
	response.TimestampToken.FullBytes = withOnlyX509(response.TimestampToken.FullBytes)
	token, err := response.SignedToken()
	if err != nil {
		return nil, fmt.Errorf("it has no time stamp: %.200q", err.Error())
	}
	info, err := token.Info()
	if err != nil {
		return nil, errors.New("it has no time stamp that can be read")
	}
	stated, err := info.Validate(data)
	if err != nil {
		return nil, fmt.Errorf("it is not the time stamp of this checkpoint: %w", err)
	}
	opts := x509.VerifyOptions{
		Roots: roots, CurrentTime: stated.Value, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageTimeStamping},
	}
	if roots == nil {
		opts.Roots = poolOf(token.Certificates)
	}
	signer, err := verifyToken(token, opts)
	if err != nil {
		return nil, fmt.Errorf("it does not verify: %w", err)
	}
	return &Stamp{
		By: stated.Value.Add(max(stated.Accuracy, 0)).UTC(), Authority: signer.Subject.String(), nonce: info.Nonce,
	}, nil
}

func poolOf(certificates []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, c := range certificates {
		pool.AddCert(c)
	}
	return pool
}
