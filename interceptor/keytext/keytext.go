// Package keytext finds keys and signatures in the text that carries them, as
// editors, shells, JSON and the secret stores of CI systems leave it. It also
// has the one reader of files of X.509 certificates.
package keytext

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/pem"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/interceptor"
)

// Unwrap returns what a file holds: the bytes that it spells in hex or base64, or
// else the file itself.
func Unwrap(data []byte) []byte {
	if decoded, ok := Decode(string(interceptor.DecodeText(data))); ok {
		return decoded
	}
	return data
}

// Decode reads hex, or base64 of either alphabet with or without padding. It
// passes over white space and surrounding quotes. Text that could be both is hex:
// for anything as long as a key, that is no accident.
func Decode(text string) (data []byte, ok bool) {
	words := strings.Fields(strings.Trim(strings.TrimSpace(text), `"'`))
	text = strings.Join(words, "")
	digits := strings.TrimPrefix(strings.ToLower(text), "0x")
	if data, err := hex.DecodeString(strings.ReplaceAll(digits, ":", "")); err == nil {
		return data, len(data) > 0
	}
	// Base64 is wrapped into long lines. Short words are those of PEM or OpenSSH,
	// which would otherwise pass for base64 whenever their key has no + or /.
	const minLine = 32
	if slices.ContainsFunc(words[:len(words)-1], func(word string) bool { return len(word) < minLine }) {
		return nil, false
	}
	return decodeBase64(text)
}

func decodeBase64(text string) (data []byte, ok bool) {
	encoding := base64.RawStdEncoding
	if strings.ContainsAny(text, "-_") {
		encoding = base64.RawURLEncoding
	}
	data, err := encoding.Strict().DecodeString(strings.TrimRight(text, "="))
	return data, err == nil && len(data) > 0
}

// Blocks returns the PEM blocks in data. If none is well-formed, it returns those
// whose lines were joined, indented, quoted or escaped.
func Blocks(data []byte) []*pem.Block {
	// Joined files may lack a line end between them, or have a byte order mark there.
	text := bytes.ReplaceAll(interceptor.DecodeText(data), []byte("\uFEFF"), nil)
	text = bytes.ReplaceAll(text, []byte("----------BEGIN "), []byte("-----\n-----BEGIN "))
	var blocks []*pem.Block
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block)
	}
	if len(blocks) > 0 || !bytes.Contains(text, []byte("BEGIN")) {
		return blocks
	}
	return flattenedBlocks(string(text))
}

var (
	// Some editors turn a run of hyphens into dashes.
	flattened = regexp.MustCompile(`(?s)[-–—]+BEGIN ([A-Z0-9 ]+)[-–—]+(.*?)[-–—]+END ([A-Z0-9 ]+)[-–—]`)
	// An escape has more backslashes for each time that its text was quoted.
	escapedSpace  = regexp.MustCompile("\\\\+[nrt]|`[nr]")
	legacyHeaders = regexp.MustCompile(`^\s*Proc-Type: 4,ENCRYPTED\s*DEK-Info: (\S+)`)
	// Some JSON encoders escape these, and source code quotes each line.
	unescape = strings.NewReplacer(`\u002B`, "+", `\u002b`, "+", `\u003D`, "=", `\u003d`, "=",
		`\`, "", `"`, "", "'", "")
)

func flattenedBlocks(text string) (blocks []*pem.Block) {
	if unescaped, err := url.PathUnescape(text); err == nil {
		text = unescaped
	}
	for _, match := range flattened.FindAllStringSubmatch(text, -1) {
		block := &pem.Block{Type: match[1]}
		body := escapedSpace.ReplaceAllString(match[2], " ")
		if headers := legacyHeaders.FindStringSubmatch(body); headers != nil {
			block.Headers = map[string]string{"DEK-Info": headers[1]}
			body = body[len(headers[0]):]
		}
		var ok bool
		block.Bytes, ok = decodeBase64(strings.Join(strings.Fields(unescape.Replace(body)), ""))
		if ok && block.Type == match[3] {
			blocks = append(blocks, block)
		}
	}
	return blocks
}

// pemMarker matches the start of a block's first line, and of its last.
var pemMarker = regexp.MustCompile(`[-–—]{2}(BEGIN|END)[ %]`)

// LacksBlock reports whether text has more PEM blocks than were read from it.
func LacksBlock(text []byte, read []*pem.Block) bool {
	return len(pemMarker.FindAll(text, -1)) > 2*len(read)
}
