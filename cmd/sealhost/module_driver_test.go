package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"

	"github.com/sealhost/sealhost/testdata/testkit"
)

// buildDriver compiles testdata/module/drive.c.
func buildDriver(path string, flags ...string) error {
	headers, err := testkit.PKCS11Headers()
	if err != nil {
		return err
	}
	fresh := fmt.Sprint(path, ".", os.Getpid())
	args := []string{"-D_GNU_SOURCE", "-Wall", "-Werror", "-pthread", "-isystem", headers, "-o", fresh, "testdata/module/drive.c", "-ldl"}
	if out, err := exec.Command("cc", append(args, flags...)...).CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	return os.Rename(fresh, path)
}

// An obeying driver signs whenever it is told to.
type obeying struct {
	io.WriteCloser
	*job
	answers *bufio.Reader
}

func (w *workspace) obeying(cmd *exec.Cmd) *obeying {
	log := testkit.Must(os.CreateTemp(w.dir, "drive-*.log"))
	defer log.Close()
	o := &obeying{testkit.Must(cmd.StdinPipe()), &job{serving: &serving{Cmd: cmd, t: w.t, log: log.Name()}}, bufio.NewReader(testkit.Must(cmd.StdoutPipe()))}
	cmd.Stderr = log
	testkit.OK(w.t, cmd.Start())
	w.t.Cleanup(o.kill)
	return o
}

// wants reads the next result, and returns its time in microseconds.
func (o *obeying) wants(want uint64) (took float64) {
	o.t.Helper()
	var rv uint64
	if _, err := fmt.Fscanf(o.answers, "%x %f\n", &rv, &took); err != nil || rv != want {
		o.t.Fatalf("got %#x, want %#x: %v\n%s", rv, want, err, readDoc(o.log))
	}
	return took
}

func (o *obeying) signs(want uint64) float64 {
	o.t.Helper()
	fmt.Fprintln(o)
	return o.wants(want)
}
