package runs

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha3"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/text"
)

const (
	// Explaining reads a file again, so one verdict does that for only so many
	// bytes and files.
	maxExplainedBytes = 256 << 20
	maxExplainedFiles = 100

	byteOrderMark = "\xef\xbb\xbf"
	lfsPointer    = "version https://git-lfs.github.com/spec/"
	lineEndsHint  = ", as by git's autocrlf; mark the run -text in .gitattributes, and copy it again"
)

// A copyCheck finds out whether a copy between systems explains a failure. It
// only words the failure: the verdict rests on the exact bytes and names. Each
// explanation is empty, or goes at the end of the failure's detail.
type copyCheck struct {
	run       *os.Root
	unlisted  []string
	byFolded  map[string]string // the unlisted names, made when first needed
	bytesLeft int64
	filesLeft int
}

func newCopyCheck(run *os.Root, unlisted []string) *copyCheck {
	return &copyCheck{run: run, unlisted: unlisted, bytesLeft: maxExplainedBytes, filesLeft: maxExplainedFiles}
}

// explainChange is for a file that does not have the hash want. last is the
// file's last seal, if it is a trace.
func (c *copyCheck) explainChange(ctx context.Context, name, want string, last *seal) string {
	if c.filesLeft == 0 {
		return ""
	}
	c.filesLeft--
	f, info, err := disk.OpenRegular(c.run.OpenFile, name, os.O_RDONLY)
	if err != nil {
		return ""
	}
	defer f.Close()
	size := info.Size()
	if size > c.bytesLeft {
		return ""
	}
	c.bytesLeft -= size
	head := make([]byte, min(size, 256))
	if _, err := f.ReadAt(head, 0); err != nil {
		return ""
	}
	matches := func(spans ...span) bool { return strings.EqualFold(hashSpans(ctx, f, spans), want) }
	marked, afterMark := bytes.HasPrefix(head, []byte(byteOrderMark)), int64(len(byteOrderMark))
	switch {
	case bytes.HasPrefix(head, []byte(lfsPointer)):
		return "; it is a Git LFS pointer, so run git lfs pull"
	case matches(span{0, size, "\n"}):
		return "; only its line ends were converted to CRLF" + lineEndsHint
	case matches(span{0, size, "\r\n"}),
		// A seal ends with LF, also in a trace that was written on Windows.
		last != nil && matches(span{0, last.start, "\r\n"}, span{last.start, size, "\n"}):
		return "; only its line ends were converted to LF" + lineEndsHint
	case last != nil && matches(span{0, last.start, ""}, span{last.start, size, "\n"}):
		return "; only the line end of its seal was converted to CRLF" + lineEndsHint
	case marked && (matches(span{afterMark, size, ""}) || matches(span{afterMark, size, "\n"})):
		return "; it was only saved again as text, with a byte order mark, so copy it again as bytes"
	case size == int64(len(head)) && c.isLinkText(ctx, name, string(head), want):
		return "; it was a symbolic link, and now holds the link's text, as after a checkout without core.symlinks"
	}
	return ""
}

// isLinkText reports whether text leads from name to a file with the hash want.
func (c *copyCheck) isLinkText(ctx context.Context, name, text, want string) bool {
	f, info, err := disk.OpenRegular(c.run.OpenFile, path.Join(path.Dir(name), text), os.O_RDONLY)
	if err != nil {
		return false
	}
	defer f.Close()
	if info.Size() > c.bytesLeft {
		return false
	}
	c.bytesLeft -= info.Size()
	return strings.EqualFold(hashSpans(ctx, f, []span{{0, info.Size(), ""}}), want)
}

// A span is a part of a file, with what its lines are to end in. An empty
// lineEnd leaves them as they are.
type span struct {
	from, to int64
	lineEnd  string
}

// hashSpans returns the hash of the converted spans, or "" if it cannot.
func hashSpans(ctx context.Context, f io.ReaderAt, spans []span) string {
	var state hash.Hash = sha3.New256()
	for _, s := range spans {
		r := bufio.NewReaderSize(io.NewSectionReader(f, s.from, s.to-s.from), 64<<10)
		for done := false; !done; {
			line, err := r.ReadSlice('\n')
			done = errors.Is(err, io.EOF)
			isPart := errors.Is(err, bufio.ErrBufferFull)
			switch {
			case ctx.Err() != nil, err != nil && !done && !isPart:
				return ""
			case isPart && line[len(line)-1] == '\r': // its LF may come next
				state.Write(line[:len(line)-1])
				_ = r.UnreadByte()
			case err == nil && s.lineEnd != "":
				state.Write(bytes.TrimSuffix(line[:len(line)-1], []byte("\r")))
				state.Write([]byte(s.lineEnd))
			default:
				state.Write(line)
			}
		}
	}
	return hex.EncodeToString(state.Sum(nil))
}

// explainAbsence is for a listed name that the run lacks.
func (c *copyCheck) explainAbsence(name string) string {
	if c.byFolded == nil {
		c.byFolded = map[string]string{}
		for _, unlisted := range c.unlisted {
			c.byFolded[foldName(unlisted)] = unlisted
		}
	}
	other, found := c.byFolded[foldName(name)]
	if !found {
		return ""
	}
	how := "letter case or in characters that Windows changes"
	if norm.NFC.String(other) == norm.NFC.String(name) {
		how = "its Unicode form, as after a copy to or from macOS"
	}
	return "; the run has " + text.Name(other) + ", whose name differs only in " + how
}

// windowsNames maps what Windows forbids in a name to what unzip tools put there.
var windowsNames = strings.NewReplacer(`\`, "/", ":", "_", "*", "_", "?", "_", `"`, "_", "<", "_", ">", "_", "|", "_")

// foldName is the same for the names that a copy can make of one name.
func foldName(name string) string {
	return windowsNames.Replace(strings.ToLower(norm.NFC.String(name)))
}

// explainUnlisted is for a file that the certificate does not list.
func explainUnlisted(name string) string {
	base := path.Base(name)
	switch {
	case strings.HasPrefix(base, "._"), strings.HasPrefix(name, "__MACOSX/"):
		return "; macOS adds such files to archives and copies"
	case strings.HasSuffix(base, ":Zone.Identifier"), strings.EqualFold(base, "desktop.ini"):
		return "; Windows adds such files to downloads and folders"
	}
	return ""
}
