// Package pgtest starts real PostgreSQL servers for tests. Each listens on
// loopback only, and ends with its test.
package pgtest

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sealhost/sealhost/testdata/testkit"
)

// The roles of every server. Owner owns each database, and Signer nothing.
const (
	Admin  = "admin"
	Owner  = "keeper"
	Signer = "signer"
	// Password is that of all three.
	Password = "pw-7f3a-never-shown"
)

const startTimeout = time.Minute

// A Server is one cluster.
type Server struct {
	t    testing.TB
	dir  string
	port int
	// settings are given to the next start, as NAME=value.
	settings []string
	cmd      *exec.Cmd // nil while it is stopped
	exited   chan struct{}
}

// Start makes and starts a cluster with the settings, each NAME=value.
func Start(t testing.TB, settings ...string) *Server {
	t.Helper()
	s := newServer(t, settings)
	t.Cleanup(s.remove)
	s.create()
	return s
}

func (s *Server) create() {
	s.t.Helper()
	s.initialise()
	s.Restart()
	admin := &Database{s, "postgres"}
	for _, role := range []string{Owner, Signer} {
		admin.Exec(Admin, fmt.Sprintf("SET password_encryption = 'md5'; CREATE ROLE %s LOGIN PASSWORD '%s'", role, Password))
	}
}

func (s *Server) remove() {
	s.Kill()
	os.RemoveAll(s.dir)
}

func newServer(t testing.TB, settings []string) *Server {
	t.Helper()
	user := ServerUser(t)
	// The server may run as another user, who cannot enter the test's own folder.
	s := &Server{t: t, dir: testkit.Must(os.MkdirTemp("", "pgtest-")), settings: settings}
	if user != nil {
		testkit.OK(t, os.Chown(s.dir, int(user.Uid), int(user.Gid)))
	}
	s.port = testkit.FreeAddress().Port
	return s
}

// Data returns the cluster's folder.
func (s *Server) Data() string { return filepath.Join(s.dir, "data") }

// Address returns the host and the port.
func (s *Server) Address() string { return "127.0.0.1:" + strconv.Itoa(s.port) }

func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(Tool(s.t, program), args...)
	cmd.Dir, cmd.Env = s.dir, []string{"PATH=" + os.Getenv("PATH"), "PGPASSWORD=" + Password}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: ServerUser(s.t)}
	return cmd
}

func (s *Server) run(program string, args ...string) {
	s.t.Helper()
	if out, err := s.command(program, args...).CombinedOutput(); err != nil {
		s.t.Fatalf("%s: %v\n%s", program, err, out)
	}
}

// Restart starts the server, with more settings, and kills it first if it runs.
func (s *Server) Restart(settings ...string) {
	s.t.Helper()
	s.Kill()
	s.settings = append(s.settings, settings...)
	args := []string{"-D", s.Data(), "-p", strconv.Itoa(s.port), "-h", "127.0.0.1", "-k", ""}
	for _, setting := range slices.Concat([]string{"max_wal_size=1GB", "dynamic_shared_memory_type=mmap"}, s.settings) {
		args = append(args, "-c", setting)
	}
	log := testkit.Must(os.Create(filepath.Join(s.dir, "log")))
	defer log.Close()
	cmd, exited := s.command("postgres", args...), make(chan struct{})
	cmd.Stdout, cmd.Stderr = log, log
	testkit.OK(s.t, cmd.Start())
	s.cmd, s.exited = cmd, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	for timeout := time.After(startTimeout); !s.answers(); {
		select {
		case <-time.After(10 * time.Millisecond):
			continue
		case <-exited:
		case <-timeout:
		}
		s.t.Fatalf("PostgreSQL did not start:\n%s", testkit.Must(os.ReadFile(log.Name())))
	}
}

func (s *Server) answers() bool {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	conn, err := pgx.Connect(ctx, (&Database{s, "postgres"}).URL(Admin))
	return err == nil && conn.Close(ctx) == nil
}

// Kill ends every process of the server at once, with no checkpoint. Its next
// start recovers as from a crash.
func (s *Server) Kill() {
	if s.cmd != nil {
		_ = s.cmd.Process.Signal(syscall.SIGQUIT)
		<-s.exited
		s.cmd = nil
	}
}

// Standby starts an asynchronous standby of the server.
func (s *Server) Standby() *Server {
	s.t.Helper()
	standby := newServer(s.t, nil)
	s.t.Cleanup(standby.remove)
	standby.run("pg_basebackup", "--no-sync", "--checkpoint", "fast", "--write-recovery-conf", "-d", (&Database{s, "postgres"}).URL(Admin), "-D", standby.Data())
	standby.Restart()
	return standby
}

// Promote makes a standby a primary.
func (s *Server) Promote() { (&Database{s, "postgres"}).Exec(Admin, "SELECT pg_promote()") }

// A Database is one database of a server.
type Database struct {
	Server *Server
	Name   string
}

// NewDatabase makes an empty one.
func (s *Server) NewDatabase() *Database {
	d := &Database{s, "db_" + strings.ToLower(rand.Text())}
	(&Database{s, "postgres"}).Exec(Admin, "CREATE DATABASE "+d.Name+" OWNER "+Owner)
	return d
}

// URL returns the one by which a role connects.
func (d *Database) URL(role string) string {
	return fmt.Sprintf("postgres://%s:%s@%s/%s?sslmode=disable", role, Password, d.Server.Address(), d.Name)
}

// Connect returns a session, which ends with the test unless it is closed before.
func (d *Database) Connect(role string) *pgx.Conn {
	conn := testkit.Must(pgx.Connect(context.Background(), d.URL(role)))
	d.Server.t.Cleanup(func() { conn.Close(context.Background()) })
	return conn
}

// Try runs statements as a role.
func (d *Database) Try(role, sql string) error {
	conn := d.Connect(role)
	defer conn.Close(context.Background())
	_, err := conn.Exec(context.Background(), sql)
	return err
}

// Exec is like Try, and panics on an error.
func (d *Database) Exec(role, sql string) {
	if err := d.Try(role, sql); err != nil {
		panic(fmt.Sprintf("%s: %v", sql, err))
	}
}

// Dump runs pg_dump. The function that it returns restores that dump over the database.
func (d *Database) Dump() (restore func()) {
	file := filepath.Join(d.Server.dir, rand.Text()+".dump")
	d.Server.run("pg_dump", "--no-sync", "--format", "custom", "--file", file, d.URL(Owner))
	return func() {
		d.Server.t.Helper()
		for {
			out, err := d.Server.command("pg_restore", "--clean", "--if-exists", "--single-transaction", "--dbname", d.URL(Owner), file).CombinedOutput()
			if err == nil {
				return
			} else if !strings.Contains(string(out), "deadlock detected") { // with a replica that runs
				d.Server.t.Fatalf("pg_restore: %v\n%s", err, out)
			}
		}
	}
}
