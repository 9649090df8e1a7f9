package keysync

import (
	"encoding/hex"
	"os"
	"slices"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestASampleOfVersion1Opens(t *testing.T) {
	const samples = "../../../../testdata/formats/"
	var answer api.KeyAnswer
	var said statement
	testkit.OK(t, json.Unmarshal(testkit.Must(os.ReadFile(samples+"key-statement.json")), &answer))
	testkit.OK(t, json.Unmarshal([]byte(answer.Statement), &said, json.RejectUnknownMembers(true)))
	pins := registry.New(samples + "rolled-over/.aes/keys")
	notary, lost := testkit.Must(pins.Keyring("notary")).Active(), testkit.Must(pins.Keyring("lost")).Keys[0]
	signed := interceptor.Payload{Message: signedText(answer.Statement)}
	if !notary.Algorithm.Verify(notary.Public(), signed, testkit.Must(hex.DecodeString(answer.Signature))) {
		t.Error("its signature does not verify")
	}
	if len(said.Keyrings) != 2 || !slices.Equal(said.Revoked, []string{lost.ID}) {
		t.Errorf("it says %+v", said)
	}
}
