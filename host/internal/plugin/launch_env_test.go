package plugin

import (
	"slices"
	"testing"
)

func TestACloudPluginSeesOnlyItsVendorsVariables(t *testing.T) {
	t.Parallel()
	environ := []string{
		"AWS_SECRET_ACCESS_KEY=x", "AZURE_CLIENT_SECRET=x", "GOOGLE_APPLICATION_CREDENTIALS=x",
		"IDENTITY_HEADER=x", "IDENTITY_TOKEN=x", "SEALHOST_TOKEN=x", "VAULT_TOKEN=x", "ProgramData=x",
	}
	for plugin, want := range map[string][]string{
		"awskms":  {"AWS_SECRET_ACCESS_KEY=x"},
		"azurekv": {"AZURE_CLIENT_SECRET=x", "IDENTITY_HEADER=x", "ProgramData=x"},
		"gcpkms":  {"GOOGLE_APPLICATION_CREDENTIALS=x", "AWS_SECRET_ACCESS_KEY=x"},
	} {
		if got := filterEnv(environ, bundledEnv(plugin)); !slices.Equal(got, want) {
			t.Errorf("%s sees %q, want %q", plugin, got, want)
		}
	}
}
