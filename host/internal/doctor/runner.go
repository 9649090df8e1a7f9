package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/client"
	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/registry"
)

// ExamineRunner checks a machine that signs through a server: the address, TLS, the
// token, what that may do, and the server's keys against the pins here.
func ExamineRunner(
	ctx context.Context, server *client.Client, caCert, tokenSource string, pins *keys.Keys,
) []Finding {
	var f findings
	if path, ok := strings.CutPrefix(tokenSource, "file:"); ok {
		f.mode("token", path, disk.SecretBits)
	}
	err := server.Ready(ctx)
	if f.failed("server", "see /readyz and the server's log", err) && !client.Answered(err) {
		return f
	} else if err == nil {
		f.add(OK, "server", "", "%s answers, and is ready", server.URL())
	}
	if strings.HasPrefix(server.URL(), "https:") {
		f.add(OK, "tls", "", "its certificate leads to %s", cmp.Or(caCert, "an authority of this system"))
	} else {
		f.add(OK, "tls", "", "none, as the server is on loopback")
	}
	me, err := server.Caller(ctx)
	if f.failed("token", "check the token", err) {
		return f
	}
	f.add(OK, "token", "", "%s proves the caller %s", cmp.Or(tokenSource, "the client certificate"), me.Name)
	checkAccess(&f, me.Name, me.Expires)
	if len(me.Actions) == 0 {
		f.add(Warn, "caller", "give it actions in the server's configuration", "it may do nothing")
	} else {
		f.add(OK, "caller", "", "it has the actions %s, and the identities %s",
			listed(me.Actions), listed(me.Identities))
	}
	list, err := server.ListKeys(ctx)
	if f.failed("keys", "run sealhost doctor on the server", err) {
		return f
	}
	list = slices.DeleteFunc(list, func(k api.Key) bool { return k.Status != registry.Active })
	for _, key := range list {
		if subject := "key " + key.Identity; !f.failed(subject, "", pins.Match(ctx, key.Identity, key.Key)) {
			f.add(OK, subject, "", "%s %.16s, for %s",
				key.Algorithm, key.ID, cmp.Or(key.Purpose, "the purpose of its first signature"))
		}
		checkExpiry(&f, key.Identity, key.Key)
	}
	if len(list) == 0 &&
		(slices.Contains(me.Actions, api.ActionSign) || slices.Contains(me.Actions, api.ActionCertify)) {
		f.add(Warn, "keys", "on the server: sealhost key generate ID", "none of its identities has an active key")
	}
	return f
}

func listed[T ~string](names []T) string {
	return cmp.Or(strings.Trim(fmt.Sprint(names), "[]"), "(none)")
}
