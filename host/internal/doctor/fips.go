package doctor

import (
	"crypto/rsa"

	"github.com/sealhost/sealhost/host/internal/evidence/sha3x4"
	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/host/internal/plugin/fips"
	"github.com/sealhost/sealhost/host/internal/signer/edtable"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// checkFIPS gives the mode, the module and each fast path a finding whose message
// is the bare value, so that a script can compare it.
func (d *Doctor) checkFIPS(f *findings) {
	host := fips.Current()
	switch {
	case host.Mode == fips.Only:
		f.add(Warn, "FIPS mode", "Go means this mode for tests; in production use fips140=on", "%s", host.Mode)
	case host.Mode == fips.Off && host.Module != fips.Unfrozen:
		f.add(Warn, "FIPS mode", "this is a FIPS build: take fips140=off out of GODEBUG", "%s", host.Mode)
	default:
		f.add(OK, "FIPS mode", "", "%s", host.Mode)
	}
	if host.Mode != fips.Off && host.Module == fips.Unfrozen {
		f.add(Warn, "FIPS module", "only a frozen module can have a certificate; build with: make GOFIPS140=v1.0.0",
			"%s", host.Module)
	} else {
		f.add(OK, "FIPS module", "", "%s", host.Module)
	}
	f.add(OK, "fast path for Ed25519", "", "%s", onOrOff(edtable.Enabled()))
	f.add(OK, "fast path for SHA3-256", "", "%s", onOrOff(sha3x4.Enabled()))
	for _, launch := range d.Launches {
		checkPluginMode(f, host, launch)
	}
}

func onOrOff(on bool) string {
	if on {
		return "on"
	}
	return "off"
}

// checkPluginMode reports a plugin whose cryptography is not the host's. It fails
// only a bundled one that is less than a host in FIPS mode promises.
func checkPluginMode(f *findings, host fips.State, launch plugin.Launch) {
	subject := "plugin " + launch.Start.Configure.Name
	plugin, known := fips.OfProgram(launch.Start.Command[0], launch.Start.Env)
	if !known {
		if host.Mode != fips.Off {
			f.add(Warn, subject, "find out from its author which cryptography it uses",
				"its FIPS mode is unknown, since %s cannot be read as a Go program", launch.Start.Command[0])
		}
		return
	}
	level := Warn
	if launch.Bundled && host.Mode != fips.Off && (plugin.Mode == fips.Off || plugin.Module != host.Module) {
		level = Fail
	}
	if plugin.Mode != host.Mode {
		f.add(level, subject, "take fips140 out of its env, and build it as sealhost was built",
			"its FIPS mode is %s, but sealhost's is %s", plugin.Mode, host.Mode)
	} else if host.Mode != fips.Off && plugin.Module != host.Module {
		f.add(level, subject, "replace "+launch.Start.Command[0]+" with one that is built as sealhost was built",
			"its FIPS module is %s, but sealhost's is %s", plugin.Module, host.Module)
	}
}

// checkKeyInMode reports a key whose signatures the module does not check.
func checkKeyInMode(f *findings, subject string, mode fips.Mode, key *registry.Key) {
	const hint = "where the module must check every signature, use a new Ed25519, ECDSA or RSA key"
	if mode != fips.Off && (key.Algorithm == interceptor.MLDSA65 || key.Algorithm == interceptor.MLDSA87) {
		f.add(Warn, subject, hint, "%s is computed outside the FIPS module", key.Algorithm)
	}
	public, isRSA := key.Public().(*rsa.PublicKey)
	if mode == fips.Off || !isRSA || (public.E > 1<<16 && public.N.BitLen()%2 == 0) {
		return
	}
	level := Warn
	if mode == fips.Only {
		level = Fail
	}
	f.add(level, subject, hint, "FIPS does not approve an RSA key of %d bits with the exponent %d, "+
		"so under fips140=only none of its signatures verifies",
		public.N.BitLen(), public.E)
}
