package transfer_test

import (
	"os"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/notary"
	"github.com/sealhost/sealhost/host/internal/notary/auditor"
	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/store/postgres"
	"github.com/sealhost/sealhost/host/internal/record/store/storetest"
	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestADatabaseOfVersion1StillVerifies(t *testing.T) {
	ctx, db := t.Context(), pgtest.Shared(t).NewDatabase()
	for _, path := range []string{"../store/postgres/schema1.sql", "testdata/version1.sql"} {
		db.Exec(pgtest.Owner, string(testkit.Must(os.ReadFile(path))))
	}
	s := testkit.Must(postgres.New(postgres.Options{URL: db.URL(pgtest.Owner)}))
	defer s.Close()
	storetest.Equal(t, "the version before", testkit.Must(s.Init(ctx, pgtest.Signer)).Before, 1)

	pins := keys.New(s.Keyrings(), chain.New(s.Chain(), chain.Options{}), plugin.New(nil, nil), keys.PolicyOf(&config.Config{}), hclog.NewNullLogger())
	check := &auditor.Auditor{Log: s.Chain(), Trust: notary.Trust{Keys: pins}, Registry: pins.Registry()}
	report := testkit.Must(check.Verify(ctx, auditor.Options{}))
	if !report.OK {
		t.Errorf("it does not verify: %q", report.Faults)
	}
	storetest.Equal(t, "chains", len(report.Chains), 2)
	storetest.Equal(t, "checkpoints", report.Checkpoints, 3)
	storetest.Equal(t, "branches", len(testkit.Must(store.Read(ctx, s.Chain())[0].Branches(ctx))), 1)
	storetest.Equal(t, "the next size", storetest.Add(t, s.Chain(), "next").Size, 6)
	storetest.Equal(t, "the ledger's next size", storetest.Add(t, s.Ledger(), "next").Size, 3)
}
