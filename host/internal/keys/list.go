package keys

import (
	"context"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/interceptor"
)

// List returns every key of the identities that are wanted. It asks no HSM and no KMS.
func (k *Keys) List(ctx context.Context, wanted func(identity string) bool) (list []api.Key, err error) {
	identities, err := k.registry.Identities(ctx)
	if err != nil {
		return nil, err
	}
	for _, identity := range slices.DeleteFunc(identities, func(name string) bool { return !wanted(name) }) {
		ring, err := k.Keyring(ctx, identity)
		if err != nil {
			return nil, err
		}
		for _, key := range ring.Keys {
			backend, err := k.Holder(ctx, identity, key)
			if err != nil {
				return nil, err
			}
			purposes, err := k.Purposes(ctx, identity, key)
			if err != nil {
				return nil, err
			}
			list = append(list, api.Key{
				Identity: identity, Key: key, Backend: backend, Purpose: Join(purposes), X509Expires: key.X509Expiry(),
			})
		}
	}
	return list, nil
}

// Join returns purposes with commas between them.
func Join(purposes []interceptor.Purpose) string {
	names := make([]string, len(purposes))
	for i, purpose := range purposes {
		names[i] = string(purpose)
	}
	return strings.Join(names, ",")
}
