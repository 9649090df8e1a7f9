// Package store says what sealhost needs of the place that keeps its record:
// the audit chain, the receipt ledger and the keyrings. It deals in bytes, and
// knows of their format only what package journal does.
//
// Packages file and postgres implement it, and package storetest is the contract.
package store

import (
	"context"
	"errors"
	"io"

	"github.com/sealhost/sealhost/host/internal/record/journal"
)

// A Store is one record. Everything in it is safe for concurrent use, by any
// number of processes, and nothing is opened before it is first needed.
type Store interface {
	Chain() Log
	Ledger() Log
	Keyrings() Keyrings
	// Inspect looks for what an operator should know. It changes nothing.
	Inspect(ctx context.Context) []Problem
	Close() error
}

// A Problem is something that [Store.Inspect] found.
type Problem struct {
	// Fails is false for a warning.
	Fails                  bool
	Subject, Message, Hint string
}

// An Appender adds entries to a log.
type Appender interface {
	// Append calls encode under the log's lock, and returns the head that ends
	// with its line once that is durable. After an error the line may be in the
	// log or not, but encode is not running and will not be called.
	Append(ctx context.Context, encode Encoder) (journal.Head, error)
}

// An Encoder returns the line that follows the tail, without a newline, or nil
// to append nothing. Encoders run one at a time, in the order of their lines.
type Encoder func(*Tail) ([]byte, error)

// A Tail is the end of a log, as an [Encoder] finds it.
type Tail struct {
	journal.Head
	// Lines reads the log up to Offset, and so also the earlier lines of this
	// batch, which may yet fail. It is valid only during the call.
	Lines io.ReaderAt
	// Batch differs from that of the encoder before whenever the lock was
	// released in between.
	Batch int64
}

// A Log is a hash-chained list of lines that only grows. It holds its head
// against its marks before it appends, and takes no entry while it is behind
// one or differs from one: the error then wraps a [*Loss].
type Log interface {
	Appender
	Memory
	// Head starts, checks and if need be repairs the log, and returns its head.
	// Every line up to there is durable, whoever wrote it.
	Head(ctx context.Context) (journal.Head, error)
	// Ready is like Head, but free while the last commit stands as a success.
	Ready(ctx context.Context) error
	// Marks returns what the store knows of the log apart from its lines.
	Marks(ctx context.Context) ([]Mark, error)

	// Live returns the volume that is appended to, and Archive an earlier one.
	Live() Volume
	Archive(origin string) Volume
	// Archives returns all earlier volumes, in no order. [Read] has the order.
	Archives(ctx context.Context) ([]Volume, error)
	// Rescued returns copies of the live volume that the store made by itself.
	Rescued(ctx context.Context) ([]Source, error)
	// Draft begins a replacement of all volumes.
	Draft(ctx context.Context) (Draft, error)
}

// A Roller is a log whose live volume can become too large to handle.
type Roller interface {
	// Rollover archives the live volume with its checkpoints, and starts another.
	Rollover(ctx context.Context, next Successor) error
}

// A Successor returns the first lines of the volume that follows a tail. It is
// called under the log's lock.
type Successor func(*Tail) (lines []byte, err error)

// ErrMissing is wrapped by the error for lines that are not there.
var ErrMissing = errors.New("it does not exist")

// A Source is lines that can be read.
type Source interface {
	// Name is what messages call it.
	Name() string
	// Open returns the bytes that are durable now. It writes nothing.
	Open(ctx context.Context) (Snapshot, error)
}

// A Snapshot is the first Size bytes of a source.
type Snapshot interface {
	io.ReaderAt
	io.Closer
	Size() int64
}

// A Volume is the lines of one origin, and what is kept beside them.
type Volume interface {
	Source
	Checkpoints
	Cache
	// Branches returns the lines of this origin that were found when the log was
	// resumed, and that are not in the volume: they follow damage, or another
	// history.
	Branches(ctx context.Context) ([]Source, error)
}

// Checkpoints are a volume's signed notes.
type Checkpoints interface {
	// AddNote stores a checkpoint of the first size lines. The latest one is
	// replaced only if it covers no more than this one.
	AddNote(ctx context.Context, size int64, text []byte) error
	// LatestNote returns nil if there is none.
	LatestNote(ctx context.Context) (*Note, error)
	// NoteNames lists the checkpoints, oldest first. One that AddNote stored has
	// its [NoteName]; the last may repeat the one before it under another name.
	NoteNames(ctx context.Context) ([]string, error)
	Note(ctx context.Context, name string) (*Note, error)

	// AddStamp stores the time stamp of the note with this name, which ends in
	// [NoteSuffix]. If the note has one already, that one stays.
	AddStamp(ctx context.Context, note string, stamp []byte) error
	// Stamp returns a note's time stamp, or an error that wraps [ErrMissing].
	Stamp(ctx context.Context, note string) ([]byte, error)
	// StampedNotes lists the names of the notes that have a time stamp, sorted.
	StampedNotes(ctx context.Context) ([]string, error)
}

// A Note is a stored checkpoint.
type Note struct {
	// Where is what messages call it.
	Where string
	Text  []byte
}

// A Cache keeps what is derived from a volume. It may lose any of it.
type Cache interface {
	// Load returns nil if there is nothing to read under the name.
	Load(ctx context.Context, name Derived) []byte
	// LoadPart is Load for some bytes from an offset. It may return fewer.
	LoadPart(ctx context.Context, name Derived, offset, size int64) []byte
	Save(ctx context.Context, name Derived, data []byte) error
}

// Derived names something in a [Cache].
type Derived string

// What is derived from a chain. The parts of the index have names that begin
// with its own.
const (
	TreeIndex    Derived = "lookup"
	FoldedState  Derived = "state"
	MirrorCursor Derived = "mirror"
	// KeySurvey has what all keyrings say of their keys.
	KeySurvey Derived = "keys"
	// WitnessSilences has the witnesses that have lately not answered in time.
	WitnessSilences Derived = "silences"
)

// A Draft is the next state of a log, which nobody sees before Commit.
type Draft interface {
	// Add makes an archived volume of whole lines that link up.
	Add(ctx context.Context, origin string, lines io.Reader) (Volume, error)
	// AddBranch keeps lines beside the volume that was added for the origin.
	AddBranch(ctx context.Context, origin string, lines io.Reader) error
	// Commit starts the live volume with the given lines, and puts the draft in
	// the log's place. It fails if the log has grown since the draft began. What
	// the log held is not deleted: setAside says where it is, if it held anything.
	Commit(ctx context.Context, lines []byte) (setAside string, err error)
	// Discard drops the draft, unless it was committed.
	Discard()
}

// Stream returns a reader of all of a snapshot, which ends when ctx does.
func Stream(ctx context.Context, s Snapshot) io.Reader {
	return contextReader{ctx, io.NewSectionReader(s, 0, s.Size())}
}

type contextReader struct {
	ctx context.Context
	r   io.Reader
}

func (c contextReader) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.r.Read(p)
}

// Genesis reads the first line of a source.
func Genesis(ctx context.Context, s Source) (*journal.Header, error) {
	lines, err := s.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer lines.Close()
	return journal.ReadGenesis(lines)
}

// Pipe returns a reader of what write writes. Closing it ends write's work.
func Pipe(write func(io.Writer) error) io.ReadCloser {
	r, w := io.Pipe()
	go func() { w.CloseWithError(write(w)) }()
	return r
}
