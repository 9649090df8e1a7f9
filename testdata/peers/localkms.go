package peers

import (
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	localkms "github.com/nsmithuk/local-kms/src"
	"github.com/nsmithuk/local-kms/src/config"
	"github.com/nsmithuk/local-kms/src/data"
)

var configureLocalKMS = sync.OnceFunc(func() { config.AWSRegion, config.AWSAccountId = Region, Account })

// StartLocalKMS starts the emulator nsmithuk/local-kms. Its ECDSA and RSA
// PKCS#1 signatures are KMS's. Its PSS salt is not, and it has neither Ed25519
// nor ML-DSA: for those there is [StartFakeKMS].
func StartLocalKMS(t testing.TB) *Peer {
	t.Helper()
	configureLocalKMS()
	database := data.NewDatabase(t.TempDir())
	t.Cleanup(database.Close)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		localkms.HandleRequest(w, r, database)
	}))
	t.Cleanup(server.Close)
	return new(AWS("KMS", server.URL))
}
