// Package audit reads, writes and checks the audit chain, audit_chain.jsonl.
//
// # Lines
//
// Each line is a JSON object in the form of RFC 8785, ended by "\n". Every
// entry has seq (its line number, from 0), prev (the hex SHA-256 of the line
// before, without its newline; zeros on line 0), time and event. Line 0 is the
// genesis, with the format's version and an origin unique to the chain. No
// payload, no signature and no secret is ever written to an entry.
//
// No byte is ever changed or cut. After a torn write, the next writer ends the
// fragment with a newline and appends a recovered entry, whose bad_lines and
// bad_sha256 count and hash the run of lines before it that are no entries,
// newlines included. Such lines are valid nowhere else. An entry that lacks only
// its newline is an entry.
//
// A chain that was lost or cut is never continued, since its numbers may have
// been used. Its remaining lines are archived, and a new chain begins. That
// one's genesis names the archived head as previous, and as supersedes the
// origins that it closes. Its next entry is a resume, which says what was lost.
// One more follows for each earlier archive that is missing or short.
//
// A rollover begins a new chain in the same way, with a rollover entry in place
// of the resume. Nothing is lost then. In both cases restate entries come next,
// which say what still holds, so that the new chain needs no archive.
//
// # Checkpoints
//
// The lines, without newlines, are the leaves of an RFC 6962 tree. A
// [Checkpoint] is a C2SP tlog-checkpoint: a signed note with the origin, a size
// and the root at that size. A [Proof] ties an entry or an older checkpoint to
// it.
//
// A chain by itself shows an edit in its middle. A cut tail or a full rewrite
// shows only against a checkpoint or a head that was kept elsewhere.
//
// # State
//
// The entries add up to a [State]: which keys are revoked, what each signs for,
// which approvals are open. Each kind of entry has a file kind_*.go, with its
// members, its part of the state, how that is restated, and how it is listed.
package audit
