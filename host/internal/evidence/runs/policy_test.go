package runs_test

import (
	"context"
	"maps"
	"math"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/evidence/runs"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func signers(texts ...string) (list []certificate.TrustedSigner) {
	for _, text := range texts {
		list = append(list, testkit.Must(certificate.ParseSigner(text)))
	}
	return list
}

func TestQuorum(t *testing.T) {
	w := newWorkspace(t, "a", "a@pqc", "A", "b", "late", "late@pqc", "absent")
	w.keys.add("b2", w.keys.private["b"])
	w.certify(options{Identities: []string{"a", "a@pqc", "A", "b", "b2"}})
	testkit.Must(w.countersign("late", runs.CountersignOptions{PQC: true}))
	w.editChain(func(chain []object) []object {
		twin := maps.Clone(chain[3])
		twin["key_id"] = w.keys.id("absent")
		return append(chain, twin)
	})
	fixed := func(identity string) string { return identity + "=" + strings.ToUpper(w.keys.id(identity)) }
	short, missing := reasons{certificate.Quorum}, reasons{certificate.Quorum, certificate.MissingSigner}
	const pq = interceptor.MLDSA65
	for name, test := range map[string]struct {
		policy policy
		want   reasons
	}{
		"three parties":             {policy{Quorum: 3}, nil},
		"and no more":               {policy{Quorum: 4}, short},
		"all by default":            {policy{Signers: signers("a", "b", "absent")}, missing},
		"two of three":              {policy{Signers: signers("a", "b", "absent"), Quorum: 2}, nil},
		"the unnamed do not count":  {policy{Signers: signers("a", "absent"), Quorum: 2}, missing},
		"one key, two names":        {policy{Signers: signers("b", "b2")}, short},
		"names are exact":           {policy{Signers: signers("B")}, missing},
		"both halves":               {policy{Signers: signers("a", "a@pqc")}, nil},
		"a named half is needed":    {policy{Signers: signers("b", "b@pqc")}, missing},
		"fixed key":                 {policy{Signers: signers(fixed("a"), fixed("late"))}, nil},
		"an unsigned key_id":        {policy{Signers: signers("b=" + w.keys.id("absent"))}, missing},
		"a bare name widens no key": {policy{Signers: signers("a", "a="+w.keys.id("absent"))}, missing},
		"either of two keys":        {policy{Signers: signers("a="+w.keys.id("absent"), fixed("a"))}, nil},
		"algorithm by the half":     {policy{Signers: signers("a", "late"), RequireAlgorithm: "ml-dsa-65"}, nil},
		"algorithm binds each":      {policy{Signers: signers("a", "b"), RequireAlgorithm: pq}, short},
		"algorithm, any signer":     {policy{RequireAlgorithm: pq, Quorum: 2}, nil},
		"algorithm, too few":        {policy{RequireAlgorithm: pq, Quorum: 3}, short},
		"algorithm that none used":  {policy{RequireAlgorithm: interceptor.RSAPSS}, short},
		"half that the key names":   {policy{Signers: signers(fixed("a")), RequireAlgorithm: pq}, nil},
		"half of the registry only": {policy{Signers: signers(fixed("late")), RequireAlgorithm: pq}, short},
		"half that is fixed too":    {policy{Signers: signers(fixed("late"), fixed("late@pqc")), RequireAlgorithm: pq}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			opts := certificate.VerifyOptions{RunID: "r", Policy: &test.policy}
			wantReasons(t, testkit.Must(w.Verify(t.Context(), w.keys, opts)), test.want...)
		})
	}
}

func TestOpaqueSigners(t *testing.T) {
	w := newWorkspace(t, "kms-a", "kms-b")
	w.keys.opaque = true
	w.keys.add("kms-a2", w.keys.private["kms-a"])
	w.certify(options{Identities: []string{"kms-a", "kms-a2", "kms-b"}})
	wantText(t, textOf(w.gate(policy{Quorum: 2})), "kms-a (kms-hsm-hybrid, opaque)", "no public key was checked")
	w.gate(policy{Quorum: 3}, certificate.Quorum)
	w.gate(policy{Signers: signers("kms-a=" + strings.Repeat("0", 64))}, certificate.Quorum, certificate.MissingSigner)
}

func TestScoreAndCommit(t *testing.T) {
	w := newWorkspace(t)
	w.certify(options{Score: new(0.8), GitHash: commit})
	w.gate(policy{MinScore: new(0.8), GitHash: strings.ToUpper(commit[:7])})
	w.gate(policy{MinScore: new(0.8001), GitHash: commit[1:]}, certificate.NotCompliant, certificate.CommitMismatch)
	for _, hash := range []any{commit[:7], commit[:20] + "-dirty", "", nil} {
		w.edit(true, func(m object) { m["metadata"].(object)["git_hash"] = hash })
		w.gate(policy{GitHash: commit[:20]}, certificate.CommitMismatch)
	}
	w.edit(true, func(m object) { delete(m, "compliance") })
	w.gate(policy{})
	w.gate(policy{MinScore: new(0.0)}, certificate.NotCompliant)
}

func TestAudited(t *testing.T) {
	w := newWorkspace(t, "b")
	w.certify(options{Identities: []string{"system_id", "b"}})
	w.editChain(func(chain []object) []object { chain[0]["key_id"] = "false"; return chain })
	onRecord := map[string]bool{w.keys.id("system_id"): true}
	p := policy{Audited: func(_ context.Context, _ *certificate.Certificate, s certificate.Signature) error {
		if !onRecord[s.KeyID] {
			return &certificate.Failure{Reason: certificate.NotAudited, Detail: "not in the chain"}
		}
		return nil
	}}
	wantText(t, textOf(w.gate(p, certificate.NotAudited)), "b: not in the chain")
	onRecord[w.keys.id("b")] = true
	w.gate(p)
}

func TestRegistryWarning(t *testing.T) {
	w := newWorkspace(t, "b")
	w.certify(options{Identities: []string{"system_id", "b"}})
	fixed := "b=" + w.keys.id("b")
	for p, warnings := range map[*policy]int{nil: 1, {Signers: signers(fixed, "system_id")}: 1, {Signers: signers(fixed)}: 0} {
		report := w.verify(certificate.VerifyOptions{Policy: p, Registry: "some/keys", RegistryInWorkspace: true})
		wantText(t, textOf(report), "some/keys")
		if len(report.Warnings) != warnings {
			t.Errorf("%v: got %v", p, report.Warnings)
		}
	}
}

func TestBadPolicy(t *testing.T) {
	w := newWorkspace(t)
	key := "=" + strings.Repeat("a", 64)
	for p, text := range map[*policy]string{
		{GitHash: "0"}:                              "7 to 64 hex",
		{GitHash: "release"}:                        "7 to 64 hex",
		{MinScore: new(math.NaN())}:                 "NaN",
		{MinScore: new(80.0)}:                       "0 to 1",
		{Quorum: -1}:                                "quorum is -1",
		{RequireAlgorithm: "dilithium"}:             "unknown algorithm",
		{Signers: signers("a", "a"), Quorum: 2}:     "make only 1",
		{Signers: signers("a", "a@pqc"), Quorum: 2}: "make only 1",
		{Signers: signers("a"+key, "b"+key)}:        "make only 1",
		{Signers: []certificate.TrustedSigner{{}}}:  "valid identity",
	} {
		_, err := w.Verify(t.Context(), w.keys, certificate.VerifyOptions{RunID: "r", Policy: p})
		wantError(t, err, interceptor.Invalid, text)
	}
	for text, want := range map[string]string{"": "identity", key: "identity", "a=": "key ID", "a=abcd": "key ID", "../a": "identity"} {
		_, err := certificate.ParseSigner(text)
		wantError(t, err, interceptor.Invalid, want)
	}
}
