package plugin

import (
	"path"
	"runtime"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/host/config"
)

// networkEnv returns the variables that any program needs to reach a service.
func networkEnv() []string {
	return []string{
		"HOME", "USERPROFILE", "PATH", "SSL_CERT_FILE", "SSL_CERT_DIR",
		"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy",
	}
}

// bundledEnv returns the variables that a bundled plugin's back end reads.
func bundledEnv(plugin string) []string {
	network := networkEnv()
	switch plugin {
	case pemPlugin:
		return []string{"AES_PRIVATE_KEY_*", "SEALHOST_PEM_PASSWORD"}
	case "pkcs11":
		return []string{"SOFTHSM2_CONF", "HOME", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"}
	case "awskms", "s3":
		return append(network, "AWS_*")
	case "gcpkms":
		// The last are for federation from AWS.
		return append(network, "GOOGLE_*", "GCE_METADATA_HOST", "APPDATA",
			"AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
	case "azurekv":
		// The others tell where a managed identity is, in App Service and the like.
		return append(network, "AZURE_*", "IDENTITY_ENDPOINT", "IDENTITY_HEADER", "IDENTITY_SERVER_THUMBPRINT",
			"IMDS_ENDPOINT", "MSI_ENDPOINT", "MSI_SECRET", "DEFAULT_IDENTITY_CLIENT_ID", "ProgramData")
	case "vault":
		return append(network, "VAULT_*", "BAO_*")
	case "remote":
		return append(network, "SEALHOST_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_*")
	}
	return nil
}

// filterEnv returns the variables in environ that allowed names, and then the
// ones that it sets.
func filterEnv(environ, allowed []string) []string {
	if runtime.GOOS == "windows" {
		allowed = append(allowed, "SYSTEMROOT", "SystemRoot") // no socket opens without it
	}
	var env, set []string
	for _, item := range allowed {
		if strings.Contains(item, "=") {
			set = append(set, item)
			continue
		}
		for _, variable := range environ {
			name, _, _ := strings.Cut(variable, "=")
			if ok, _ := path.Match(item, name); ok {
				env = append(env, variable)
			}
		}
	}
	return append(env, set...)
}

// WithoutBackEndEnv returns environ less what the configuration's plugins and its
// database are given. Only the variables that any program needs to run stay.
func WithoutBackEndEnv(cfg *config.Config, environ []string) []string {
	programs := []config.Program{{Plugin: pemPlugin}}
	for _, c := range cfg.Interceptors {
		programs = append(programs, c.Program)
	}
	if cfg.Audit.Mirror != nil {
		programs = append(programs, cfg.Audit.Mirror.Program)
	}
	var given []string
	addSource := func(source string) {
		if name, ok := strings.CutPrefix(source, "env:"); ok {
			given = append(given, name)
		}
	}
	for _, p := range programs {
		given = slices.Concat(given, bundledEnv(p.Plugin), p.Env)
		for _, value := range p.Config {
			text, _ := value.(string)
			addSource(text)
		}
	}
	if cfg.Store.Postgres != "" {
		addSource(cfg.Store.Postgres)
		given = append(given, "PG*")
	}
	general := append(networkEnv(), "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "APPDATA", "SYSTEMROOT", "ProgramData")
	return slices.DeleteFunc(slices.Clone(environ), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		matches := func(pattern string) bool {
			ok, _ := path.Match(pattern, name)
			return ok || (runtime.GOOS == "windows" && strings.EqualFold(pattern, name))
		}
		return slices.ContainsFunc(given, matches) && !slices.ContainsFunc(general, matches)
	})
}
