package keysync

import (
	"encoding/hex"
	"os"
	"slices"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/record/store/file"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestASampleOfVersion1Opens(t *testing.T) {
	const samples = "../../../../testdata/formats/"
	var answer api.KeyAnswer
	var said statement
	testkit.OK(t, json.Unmarshal(testkit.Must(os.ReadFile(samples+"key-statement.json")), &answer))
	testkit.OK(t, json.Unmarshal([]byte(answer.Statement), &said, json.RejectUnknownMembers(true)))
	pins := keys.NewRegistry(file.NewKeyrings(samples+"rolled-over/.aes/keys", nil))
	notary := testkit.Must(pins.Keyring(t.Context(), "notary")).Active()
	lost := testkit.Must(pins.Keyring(t.Context(), "lost")).Keys[0]
	signed := interceptor.Payload{Message: signedText(answer.Statement)}
	if !notary.Algorithm.Verify(notary.Public(), signed, testkit.Must(hex.DecodeString(answer.Signature))) {
		t.Error("its signature does not verify")
	}
	if len(said.Keyrings) != 2 || !slices.Equal(said.Revoked, []string{lost.ID}) {
		t.Errorf("it says %+v", said)
	}
}
