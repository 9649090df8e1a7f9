// Package auditor checks an audit chain against all that vouches for it: its
// checkpoints and marks, certificates, the mirror and the registry. It writes
// nothing.
package auditor

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/notary/cosig"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/mirror"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

// Options name the sightings, besides the stored checkpoints, that the chain is
// checked against.
type Options struct {
	// Checkpoints were kept elsewhere. The keys are what messages call them.
	Checkpoints map[string]*audit.Checkpoint
	// Certificates checks the audit head and the signatures of every authentic
	// certificate in the workspace, except those of the AllowOrigins.
	Certificates bool
	AllowOrigins []string
	// Mirror checks every chain in the mirror, and this one against its copy.
	Mirror bool
	// Keys, if any, are the only verifier keys whose checkpoints count.
	Keys []string
	// TimestampRoots is a PEM file with the roots that time stamps must lead to, in
	// place of the one in the configuration.
	TimestampRoots string
	// Stamped demands a time stamp on the live chain, and on each archive's end.
	Stamped bool
	// Origin, if set, is the chain to begin with. Those before it are left out.
	Origin string
}

// A Report is the verdict on the chain.
type Report struct {
	// OK says that there are no Faults, and that nothing is Unread.
	OK bool `json:"ok"`
	// Chains are the archived ones, oldest first, then the live one.
	Chains []*chain.Verdict `json:"chains"`
	// Mirrored are the chains in the mirror, and Lag is how many lines of the
	// live chain are not there.
	Mirrored     []*chain.Verdict `json:"mirrored"`
	Lag          int64            `json:"mirror_lag"`
	Checkpoints  int              `json:"checkpoints"`
	Certificates int              `json:"certificates"`
	// Keys are those that signed the checkpoints.
	Keys []*Key `json:"keys"`
	// Cosigned is the furthest checkpoint with the cosignatures demanded, if any are.
	Cosigned *Cosigned `json:"cosigned,omitzero"`
	// Stamps counts the time stamps that verify. Stamped has, for each chain and in
	// order, those that are the earliest for some line. It is empty after a fault.
	Stamps  int       `json:"time_stamps"`
	Stamped []Stamped `json:"stamped"`
	// Faults has everything that is wrong, the chains' own faults included.
	Faults []string `json:"faults"`
	// Unread has what could not be checked, because an archive is elsewhere.
	Unread   []string `json:"unread"`
	Warnings []string `json:"warnings"`
}

// Trust says whose checkpoints count.
type Trust interface {
	Signer(ctx context.Context, c *audit.Checkpoint) (identity string, notAfter time.Time, err error)
}

// An Auditor is safe for concurrent use, once its fields are set.
type Auditor struct {
	Log   store.Log
	Trust Trust
	// Chosen says that Trust admits only signers whom the caller has named.
	Chosen bool
	// Cosigners must have cosigned a checkpoint of the live chain, and each archive's end.
	Cosigners cosig.Policy
	// Failed, if set, is called once a check has found faults.
	Failed func(context.Context)
	// Objection, if set, returns the error of a chain that a witness has stopped.
	Objection func(context.Context) error
	// TimestampRoots is the default for the option of that name.
	TimestampRoots string
	// Registry and Mirror may be nil.
	Registry *keys.Registry
	Mirror   *mirror.Mirror
	// Runs has the certificates, and Verifier checks their signatures.
	Runs     Runs
	Verifier certificate.Verifier
}

// A run gathers sightings, and then holds the chains to them.
type run struct {
	auditor *Auditor
	report  Report
	trust   Trust
	// If the caller has chosen the signers, the stored checkpoints of others are
	// passed over, and are no fault.
	given      givenKeys
	chosen     bool
	passedOver int
	parts      store.Reading
	partial    bool // the caller has left out the parts before these
	marks      []store.Mark
	// excused has the origins of the archives that resume entries say are missing or short.
	excused []string

	sightings map[string][]chain.Sighting // by origin
	seen      map[string]bool             // the text of each checkpoint
	wanted    map[string]wantedSignature  // by hash
	cosigned  map[string]*Cosigned        // by origin
	trusted   map[string]bool             // the text of each checkpoint that counts
	certified map[string][]chain.Sighting // by origin, which may be another host's
	history   history

	roots        *x509.CertPool  // nil if there are none
	stampedNotes map[string]bool // by name
}

func (r *run) fault(format string, args ...any) {
	r.report.Faults = append(r.report.Faults, fmt.Sprintf(format, args...))
}

func (r *run) warn(format string, args ...any) {
	r.report.Warnings = append(r.report.Warnings, fmt.Sprintf(format, args...))
}

// Verify streams the chain in constant memory and checks it. A chain that fails
// is a report that is not OK, and no error.
func (a *Auditor) Verify(ctx context.Context, opts Options) (*Report, error) {
	r := &run{
		auditor: a, history: history{state: audit.NewState()}, certified: map[string][]chain.Sighting{},
		sightings: map[string][]chain.Sighting{}, seen: map[string]bool{}, wanted: map[string]wantedSignature{},
		cosigned: map[string]*Cosigned{}, trusted: map[string]bool{}, stampedNotes: map[string]bool{},
	}
	r.trust, r.given, r.chosen = a.Trust, opts.Keys, a.Chosen || len(opts.Keys) > 0
	r.history.pinned = r.notePin
	if len(r.given) > 0 {
		r.trust = r.given
	}
	if err := r.given.check(); err != nil {
		return nil, err
	}
	if err := r.readRoots(opts); err != nil {
		return nil, err
	}
	if err := r.gather(ctx, opts); err != nil {
		return nil, err
	}
	if err := r.checkVolumes(ctx); err != nil {
		return nil, err
	}
	r.reportUncovered()
	r.checkChosenKeys()
	r.checkCosigned()
	if err := r.checkHistory(ctx); err != nil {
		return nil, err
	}
	if opts.Mirror {
		r.measureLag()
	}
	if err := r.checkObjection(ctx); err != nil {
		return nil, err
	}
	if opts.Stamped {
		r.checkStamped()
	}
	r.reportStamps()
	if len(r.report.Faults) > 0 && a.Failed != nil {
		a.Failed(ctx)
	}
	r.report.OK = len(r.report.Faults) == 0 && len(r.report.Unread) == 0
	return &r.report, nil
}

// gather reads all that can name a later chain before it fixes which chains to
// check. So a record that grows or rolls over meanwhile has all that they saw.
func (r *run) gather(ctx context.Context, opts Options) (err error) {
	if opts.Certificates {
		if err := r.addCertificates(ctx, opts.AllowOrigins); err != nil {
			return err
		}
	}
	var bucket *listing
	if opts.Mirror {
		if bucket, err = r.listMirror(ctx); err != nil {
			return err
		}
	}
	marks, marksErr := r.auditor.Log.Marks(ctx)
	r.marks, r.parts = marks, store.Read(ctx, r.auditor.Log)
	if live := &r.parts[len(r.parts)-1]; live.Origin == "" {
		live.Origin = store.MarkedOrigin(r.marks)
	}
	admitted := chain.AdmittedLosses(ctx, r.parts)
	if opts.Origin != "" {
		first, err := r.parts.Find(ctx, opts.Origin)
		if err != nil {
			return err
		}
		r.parts, r.partial = r.parts[first:], first > 0
	}
	for _, part := range r.parts {
		if err := r.addStoredCheckpoints(ctx, part); err != nil {
			return err
		}
		r.sightings[part.Origin] = append(r.sightings[part.Origin], r.certified[part.Origin]...)
		if part.End != nil && slices.Contains(admitted, chain.HeadOf(*part.End)) {
			r.excused = append(r.excused, part.Origin)
		} else if part.End != nil {
			r.sightings[part.Origin] = append(r.sightings[part.Origin], genesisSighting(*part.End))
		}
	}
	// A checkpoint that cannot be read makes that fail too, and is a fault already.
	if marksErr != nil && len(r.report.Faults) == 0 {
		return marksErr
	}
	for _, name := range slices.Sorted(maps.Keys(opts.Checkpoints)) {
		if err := r.addCheckpoint(ctx, r.sightings, opts.Checkpoints[name], "the checkpoint "+name, false); err != nil {
			return err
		}
	}
	if opts.Mirror {
		return r.addMirror(ctx, bucket)
	}
	return nil
}

// before reports whether an origin is that of an earlier chain which is left out:
// by [Options.Origin], or because an archive is away.
func (r *run) before(origin string) bool {
	first := r.parts[0]
	if first.Genesis == nil && len(r.parts) > 1 && !slices.Contains(r.excused, first.Origin) {
		first = r.parts[1]
	} else if !r.partial {
		return false
	}
	return first.Genesis != nil && first.Genesis.Replaces(origin)
}

// genesisSighting returns what a genesis says of the chain that it continues.
func genesisSighting(previous journal.Head) chain.Sighting {
	return chain.Sighting{Source: "the genesis of the next chain", Head: chain.HeadOf(previous)}
}

func (r *run) checkVolumes(ctx context.Context) error {
	// A sighting of no chain here is held against the live one, which fails it.
	live := r.parts.Live()
	for _, origin := range slices.Sorted(maps.Keys(r.sightings)) {
		switch {
		case r.parts.Index(origin) >= 0:
		case r.before(origin):
			for _, w := range r.sightings[origin] {
				unread := fmt.Sprintf("%s is of %s, which was not read", w.Source, origin)
				r.report.Unread = append(r.report.Unread, unread)
			}
		default:
			r.sightings[live.Origin] = append(r.sightings[live.Origin], r.sightings[origin]...)
		}
	}
	for _, volume := range r.parts {
		lines, err := volume.Open(ctx)
		missing := errors.Is(err, store.ErrMissing)
		excused := slices.Contains(r.excused, volume.Origin)
		switch {
		case missing && excused && len(r.sightings[volume.Origin]) == 0:
			continue // its resume entry is a warning
		case missing && volume.End != nil && !excused:
			r.report.Unread = slices.Insert(r.report.Unread, 0, store.Away(volume).Error())
			continue
		case missing && (excused || len(r.marks) > 0 || len(r.sightings[live.Origin]) > 0 || len(r.wanted) > 0):
			r.fault("the chain %s is missing", volume.Name())
			continue
		case missing && len(r.report.Mirrored) > 0:
			continue // an auditor's machine, with only the bucket
		case missing:
			return interceptor.Errorf(interceptor.NotFound, "there is no audit chain at %s", volume.Name()).
				WithHint("it begins with the first key or signature; check --root and [audit] dir")
		case err != nil:
			return err
		}
		err = r.checkVolume(ctx, volume, lines)
		lines.Close()
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *run) checkVolume(ctx context.Context, part store.Part, lines store.Snapshot) error {
	result, err := chain.Verify(store.Stream(ctx, lines), r.sightings[part.Origin], func(line []byte) {
		r.crossOff(line)
		r.history.visit(line)
	})
	if err != nil {
		return err
	}
	if result.Fault == "" && part.Genesis == nil && result.Previous != nil {
		return interceptor.Errorf(interceptor.Unavailable, "%s could not be read at first, so its archives were not",
			part.Name()).WithHint("run the command again")
	}
	if result.Fault == "" && part.End == nil {
		_, err := store.Hold(lines, lines.Size(), r.marks)
		if store.IsLoss(err) {
			result.Fault = "the chain " + err.Error()
		} else if err != nil {
			return err
		}
	}
	r.report.Chains = append(r.report.Chains, result)
	if result.Fault != "" {
		r.fault("%s: %s", part.Name(), result.Fault)
	}
	return nil
}
