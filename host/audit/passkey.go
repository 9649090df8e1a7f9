package audit

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/interceptor"
)

// An Owner is a person: a caller, and if that has OIDC, one subject of it.
type Owner struct {
	Caller string `json:"caller"`
	Issuer string `json:"issuer,omitzero"`
	Person string `json:"person,omitzero"`
}

// Owner returns the person who caused an entry.
func (e *Entry) Owner() Owner {
	if e.Person() == "" {
		return Owner{Caller: e.Caller}
	}
	return Owner{e.Caller, e.Auth.Issuer, e.Person()}
}

// MayBe reports whether two could be one person, whose tokens may prove two callers.
func (o Owner) MayBe(other Owner) bool {
	if o.Person != "" && other.Person != "" && o.Issuer == other.Issuer {
		return o.Person == other.Person
	}
	return o.Caller == other.Caller
}

func (o Owner) String() string {
	if o.Person == "" {
		return o.Caller
	}
	return fmt.Sprintf("%s (%s)", o.Caller, o.Person)
}

// A Passkey is the public half of an approver's WebAuthn credential.
type Passkey struct {
	// ID is the first 16 hex digits of the SHA-256 of PublicKey, which is a SubjectPublicKeyInfo.
	ID        string `json:"id"`
	PublicKey []byte `json:"public_key"`
	// Credential is what its authenticator calls it, and Site the host name that it is for.
	Credential []byte `json:"credential_id"`
	Site       string `json:"rp_id"`
	// Name is its owner's word.
	Name string `json:"name"`
	Owner
	Added       time.Time `json:"added"`
	ConfirmedBy string    `json:"confirmed_by,omitzero"`
}

// An Assertion is a passkey's signature of a decision.
type Assertion struct {
	Passkey           string `json:"passkey"`
	AuthenticatorData []byte `json:"authenticator_data"`
	ClientData        []byte `json:"client_data_json"`
	Signature         []byte `json:"signature"`
}

// Challenge returns what a passkey signs to decide the request in e: the SHA-256 of these
// members in the form of RFC 8785. One that is empty is left out.
func (e *Entry) Challenge(decision string) []byte {
	text, _ := journal.Marshal(&struct { // it is a part of an entry
		Decision string              `json:"sealhost_decision"`
		ID       string              `json:"approval_id"`
		Asker    Owner               `json:"asked_by"`
		Run      string              `json:"run,omitzero"`
		Identity string              `json:"identity"`
		Purpose  interceptor.Purpose `json:"purpose,omitzero"`
		Subject  string              `json:"subject,omitzero"`
		Metadata map[string]string   `json:"metadata,omitempty"`
		Artefact string              `json:"artefact_sha256,omitzero"`
		Payload  string              `json:"payload_sha256,omitzero"`
		Kind     string              `json:"payload_kind,omitzero"`
		SignedAs string              `json:"signed_as,omitzero"`
		Window   *Window             `json:"window,omitzero"`
		Change   string              `json:"change,omitzero"`
		Expires  time.Time           `json:"expires"`
	}{
		decision, e.ApprovalID, e.Owner(), cmp.Or(e.Auth, &Auth{}).Run, e.Identity, e.Purpose, e.Subject, e.Metadata,
		e.ArtefactSHA256, e.PayloadSHA256, e.PayloadKind, e.SignedAs, e.Window, e.Change, e.Expires,
	})
	sum := sha256.Sum256(text)
	return sum[:]
}

// Key returns the public key, and its algorithm in WebAuthn: ES256, EdDSA or RS256.
func (p *Passkey) Key() (crypto.PublicKey, interceptor.Algorithm, error) {
	key, err := interceptor.ParsePublicKey(p.PublicKey)
	if err != nil {
		return nil, "", err
	}
	known := []interceptor.Algorithm{interceptor.ECDSAP256, interceptor.Ed25519, interceptor.RSAPKCS1}
	for _, algorithm := range known {
		if algorithm.Check(key) == nil {
			return key, algorithm, nil
		}
	}
	return nil, "", interceptor.Errorf(interceptor.Invalid, "a passkey must be P-256, Ed25519 or RSA")
}

// Check returns an error unless the passkey has signed the challenge, on its own site, for a user whom it verified.
func (p *Passkey) Check(a *Assertion, challenge []byte) error {
	const present, verified = 0x01, 0x04
	var client struct {
		Type        string `json:"type"`
		Challenge   string `json:"challenge"`
		Origin      string `json:"origin"`
		CrossOrigin bool   `json:"crossOrigin"`
	}
	key, algorithm, err := p.Key()
	site, clientHash := sha256.Sum256([]byte(p.Site)), sha256.Sum256(a.ClientData)
	signed := interceptor.Payload{Message: slices.Concat(a.AuthenticatorData, clientHash[:])}
	if err != nil || !algorithm.Verify(key, signed, a.Signature) || json.Unmarshal(a.ClientData, &client) != nil {
		return errors.New("the passkey's signature does not verify")
	}
	rest, isOfSite := bytes.CutPrefix(a.AuthenticatorData, site[:])
	switch origin, err := url.Parse(client.Origin); {
	case client.Type != "webauthn.get" || client.Challenge != base64.RawURLEncoding.EncodeToString(challenge):
		return errors.New("the passkey has signed another request, or another decision")
	case !isOfSite || err != nil || origin.Hostname() != p.Site || client.CrossOrigin:
		return errors.New("the passkey was used on another site")
	case len(rest) == 0 || rest[0]&(present|verified) != present|verified:
		return errors.New("the passkey did not verify its user")
	}
	return nil
}

// A PasskeyFile is what a verifier keeps of the approvers.
type PasskeyFile struct {
	Version  int       `json:"version"`
	Passkeys []Passkey `json:"passkeys"`
}

// ParsePasskeys reads a [PasskeyFile].
func ParsePasskeys(data []byte) ([]Passkey, error) {
	var kept PasskeyFile
	var err error
	if json.Unmarshal(interceptor.DecodeText(data), &kept) != nil || kept.Version != 1 || len(kept.Passkeys) == 0 {
		err = errors.New("it must be a JSON object, with version 1 and a list of passkeys")
	}
	for _, p := range kept.Passkeys {
		_, _, bad := p.Key()
		if bad == nil && (p.Caller == "" || p.ConfirmedBy == "") {
			bad = fmt.Errorf("the passkey %.40q is nobody's, or is not confirmed", p.ID)
		}
		err = cmp.Or(err, bad)
	}
	if err != nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "not a file of approvers: %w", err).
			WithHint("use the output of sealhost approval passkeys")
	}
	return kept.Passkeys, nil
}
