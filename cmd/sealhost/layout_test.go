package main

import (
	"os/exec"
	"regexp"
	"testing"

	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestWhatEachPartLinks(t *testing.T) {
	t.Parallel()
	for packages, barred := range map[string]string{
		"./cmd/sealhost":     `aws-sdk|hashicorp/vault|crypto11|pkcs11`,
		"./interceptor":      `grpc|go-plugin|sealhost/(host|plugins|pkcs11|softhsm)`,
		"./softhsm":          `sealhost/(host|plugins|pkcs11|interceptor)`,
		"./pkcs11":           `sealhost/(host|plugins)`,
		"./plugins/...":      `sealhost/host`,
		"./host/...":         `sealhost/(plugins|pkcs11|softhsm)`,
		"./host/certificate": `grpc|go-plugin`,
	} {
		cmd := exec.Command("go", "list", "-deps", packages)
		cmd.Dir = testkit.Root()
		if found := regexp.MustCompile(`(?m)^.*(` + barred + `).*$`).Find(testkit.Must(cmd.Output())); found != nil {
			t.Errorf("%s links %s", packages, found)
		}
	}
}
