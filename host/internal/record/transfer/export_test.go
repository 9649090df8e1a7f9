package transfer_test

import (
	"os"
	"testing"

	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/record/store/storetest"
	"github.com/sealhost/sealhost/host/internal/record/transfer"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestAnExportSaysWhatItHas(t *testing.T) {
	ctx, site := t.Context(), hosttest.NewSite(t, nil)
	dir := site.Path("export")
	_, err := transfer.Export(ctx, site.Start().Store(), dir, false)
	wantError(t, err, interceptor.NotFound, "there is no audit chain")
	storetest.Equal(t, "files that it left", len(testkit.Must(os.ReadDir(site.Dir))), 0)

	p := site.StartWithKeys()
	checkpoint := p.Checkpoint()
	p.Sign(1)
	lines, head := site.Read(hosttest.ChainFile), testkit.Must(p.Store().Chain().Head(ctx))
	result := testkit.Must(transfer.Export(ctx, p.Store(), dir, true))
	storetest.Equal(t, "lines", result.Size, head.Size)
	storetest.Equal(t, "covered", result.Covered, checkpoint.Size)
	storetest.Equal(t, "added", result.Added, head.Offset)
	storetest.Equal(t, "warnings", len(result.Warnings), 0)

	p.Sign(1)
	p.Close()
	testkit.WriteFile(t, site.Path(hosttest.ChainFile), string(lines))
	_, err = transfer.Export(ctx, site.Start().Store(), site.Path("second"), false)
	wantError(t, err, interceptor.Denied, "was cut")
	_, err = os.Stat(site.Path("second"))
	storetest.Equal(t, "it wrote nothing", os.IsNotExist(err), true)
}

func TestALedgerBehindItsMarkIsNotExported(t *testing.T) {
	site := hosttest.NewSite(t, nil)
	p := site.StartWithKeys()
	p.Seal()
	restore := site.Backup(hosttest.LedgerFile)
	p.Seal()
	p.Close()
	restore()
	_, err := transfer.Export(t.Context(), site.Start().Store(), site.Path("export"), true)
	wantError(t, err, interceptor.Denied, "receipt ledger")
}
