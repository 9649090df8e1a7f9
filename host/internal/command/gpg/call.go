// Package gpg reads the command line of gpg, as far as tools use it to sign.
package gpg

import (
	"bufio"
	"cmp"
	"crypto"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sealhost/sealhost/host/internal/format/pgp"
	"github.com/sealhost/sealhost/host/internal/format/subject"
	"github.com/sealhost/sealhost/interceptor"
)

// About takes sealhost's version. Tools choose their flags by the number in its first line.
const About = `gpg (sealhost) 2.2.0
This is sealhost %s, which stands in for gpg where a tool signs:
  gpg-sealhost --local-user KEY --detach-sign|--clearsign [--armor] [--output F] [FILE]
KEY is an identity, a user ID, its name or e-mail address, a key ID or a fingerprint.
--verify goes to the real gpg. It reads the same variables as sealhost, such as SEALHOST_SERVER.
`

// These are about gpg's own keys, agent and terminal, and mean nothing here.
const (
	ignoredSwitches = "batch no-batch yes quiet no-verbose no-tty no-greeting no-secmem-warning no-options " +
		"no-permission-warning use-agent no-use-agent no-default-keyring no-auto-check-trustdb no-emit-version " +
		"no-show-policy-url lock-once lock-multiple lock-never utf8-strings"
	ignoredOptions = "homedir keyring secret-keyring pinentry-mode passphrase passphrase-file list-options " +
		"keyid-format trust-model"
)

var spellings = map[string]string{
	"armour": "armor", "no-armour": "no-armor", "clear-sign": "clearsign", "detach-sig": "detach-sign",
}

// A Call is what a tool asks for.
type Call struct {
	// About is true for --version and --help, and then nothing else is set.
	About bool

	User          string
	Input, Output string // "-" is a standard stream
	Form          pgp.Form
	Hash          crypto.Hash // 0 for the key's own
	Status        *os.File    // nil if nobody reads it
}

func invalid(format string, args ...any) *interceptor.Error {
	return interceptor.Errorf(interceptor.Invalid, format, args...)
}

// Parse reads the arguments. It refuses any that it does not know.
func Parse(args []string) (*Call, error) {
	c := &Call{}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(cmp.Or(spellings[name], name))
	})
	flags.BoolVar(&c.About, "version", false, "")
	flags.BoolVarP(&c.About, "help", "h", false, "")
	flags.StringVarP(&c.Output, "output", "o", "", "")
	flags.StringVar(&c.User, "default-key", "", "")
	flags.BoolP("sign", "s", false, "")
	users, digest := flags.StringArrayP("local-user", "u", nil, ""), flags.String("digest-algo", "", "")
	detach, isClear := flags.BoolP("detach-sign", "b", false, ""), flags.Bool("clearsign", false, "")
	text, armour := flags.BoolP("textmode", "t", false, ""), flags.BoolP("armor", "a", false, "")
	flags.BoolFunc("no-armor", "", func(string) error { *armour = false; return nil })
	status, passphrase := flags.Int("status-fd", -1, ""), flags.Int("passphrase-fd", -1, "")
	for name := range strings.FieldsSeq(ignoredSwitches) {
		flags.BoolP(name, map[string]string{"quiet": "q"}[name], false, "")
	}
	for name := range strings.FieldsSeq(ignoredOptions) {
		flags.String(name, "", "")
	}
	const hint = "gpg-sealhost only signs, with --detach-sign or --clearsign, and passes on --verify; see its --help"
	if err := flags.Parse(args); err != nil {
		return nil, invalid("%w", err).WithHint(hint)
	}
	c.Input, c.Hash = cmp.Or(flags.Arg(0), "-"), pgp.ParseHash(*digest)
	switch {
	case c.About:
		return c, nil
	case *detach == *isClear:
		return nil, invalid("give either --detach-sign or --clearsign").WithHint(hint)
	case *detach && *text:
		return nil, invalid("--textmode does not go with --detach-sign here: a file is signed as it is")
	case len(*users) > 1 || flags.NArg() > 1:
		return nil, invalid("one key signs one file at a time")
	case *digest != "" && c.Hash == 0:
		return nil, invalid("--digest-algo must be SHA256, SHA384 or SHA512, not %.40q", *digest)
	case *passphrase == 0 && c.Input == "-":
		return nil, invalid("--passphrase-fd 0 would mix a passphrase into what is signed").
			WithHint("leave it out: no key here has one")
	case len(*users) == 1:
		c.User = (*users)[0]
	}
	c.chooseOutput(*isClear, *armour)
	return c, c.openStatus(*status)
}

func (c *Call) chooseOutput(isClear, armour bool) {
	extension := ".asc"
	switch {
	case isClear:
		c.Form = pgp.Clear
	case armour:
		c.Form = pgp.Armoured
	default:
		extension = ".sig"
	}
	if c.Output == "" && c.Input == "-" {
		c.Output = "-"
	}
	c.Output = cmp.Or(c.Output, c.Input+extension)
}

func (c *Call) openStatus(fd int) error {
	switch {
	case fd < 0:
		return nil
	case fd == 1:
		c.Status = os.Stdout
	case fd == 2:
		c.Status = os.Stderr
	default:
		c.Status = os.NewFile(uintptr(fd), "--status-fd")
	}
	if _, err := c.Status.Stat(); err != nil {
		return invalid("--status-fd %d is not open", fd)
	}
	return nil
}

// Subject names the input for the record. Of that it reads nothing.
func (c *Call) Subject(input *bufio.Reader) string {
	if c.Input != "-" {
		return filepath.Base(c.Input)
	}
	if c.Output != "-" {
		return strings.TrimSuffix(strings.TrimSuffix(filepath.Base(c.Output), ".sig"), ".asc")
	}
	start, _ := input.Peek(input.Size())
	return cmp.Or(subject.Piped(start), "-")
}
