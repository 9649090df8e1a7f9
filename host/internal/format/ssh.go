package format

import (
	"crypto"
	"fmt"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/interceptor/ecsig"
)

// SSH signs data as an agent does. Under RSA, the flags choose the hash.
func SSH(signer *api.Signer, data []byte, flags agent.SignatureFlags) (*ssh.Signature, error) {
	key, err := ssh.NewPublicKey(signer.Public())
	if err != nil {
		return nil, err
	}
	algorithm := signer.Algorithm()
	// A curve has one hash in SSH, which is also ours. RSA is always PKCS#1 v1.5.
	name, hash := key.Type(), algorithm.Hash()
	switch {
	case !algorithm.IsRSA():
	case flags&agent.SignatureFlagRsaSha256 != 0:
		name, hash = ssh.KeyAlgoRSASHA256, crypto.SHA256
	case flags&agent.SignatureFlagRsaSha512 != 0:
		name, hash = ssh.KeyAlgoRSASHA512, crypto.SHA512
	default:
		hash = crypto.SHA1
	}
	blob, err := signer.SignMessage(nil, data, hash)
	if err != nil {
		return nil, fmt.Errorf("(%s): %w", name, err)
	}
	if hash != 0 && !algorithm.IsRSA() { // ECDSA, which SSH has as two mpints
		numbers, err := ecsig.Parse(blob)
		if err != nil {
			return nil, err
		}
		blob = ssh.Marshal(numbers)
	}
	return &ssh.Signature{Format: name, Blob: blob}, nil
}
