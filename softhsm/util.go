package softhsm

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/creack/pty"
)

const utilTimeout = 30 * time.Second

// initToken runs softhsm2-util on a pseudo-terminal. Its only other way to
// take a PIN is the command line, which every user of the machine can read.
func initToken(module, configFile, soPIN, pin string) error {
	util, err := findUtil(module)
	if err != nil {
		return err
	}
	keyboard, terminal, err := pty.Open()
	if err != nil {
		return fmt.Errorf("opening a terminal for softhsm2-util: %w", err)
	}
	defer keyboard.Close()

	ctx, cancel := context.WithTimeout(context.Background(), utilTimeout)
	defer cancel()
	var complaint strings.Builder
	cmd := exec.CommandContext(ctx, util, "--module", module, "--init-token", "--free", "--label", label)
	cmd.Env = append(os.Environ(), configVariable+"="+configFile)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, terminal, &complaint
	cmd.WaitDelay = time.Second
	err = cmd.Start()
	_ = terminal.Close()
	if err == nil {
		go typePINs(keyboard, []string{soPIN, soPIN, pin, pin})
		err = cmd.Wait()
	}
	if err != nil {
		return fmt.Errorf("softhsm2-util could not make a token (%w): %s",
			err, strings.Join(strings.Fields(complaint.String()), " "))
	}
	return nil
}

// typePINs types one PIN at each prompt, until the program ends. It cannot type
// ahead, because softhsm2-util discards pending input when it turns echo off.
func typePINs(keyboard io.ReadWriter, pins []string) {
	screen := bufio.NewReader(keyboard)
	for {
		text, err := screen.ReadString(':')
		if err != nil {
			return
		}
		if strings.HasSuffix(text, "PIN:") && len(pins) > 0 {
			_, _ = io.WriteString(keyboard, pins[0]+"\n") // a failure shows in the exit status
			pins = pins[1:]
		}
	}
}
