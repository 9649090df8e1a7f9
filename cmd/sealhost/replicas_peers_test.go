//go:build peers

package main

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// startPgBouncer returns the address of one in transaction mode. It takes its
// connections in turns, so they keep changing hands.
func startPgBouncer(w *workspace, db *pgtest.Database) string {
	program := "/usr/sbin/pgbouncer" // Debian has it off a user's PATH
	if _, err := os.Stat(program); err != nil {
		program = testkit.Tool(w.t, "pgbouncer")
	}
	address := testkit.FreeAddress().String()
	_, port, _ := net.SplitHostPort(address)
	_, serverPort, _ := net.SplitHostPort(db.Server.Address())
	w.write("users.txt", fmt.Sprintf("%q %[3]q\n%[2]q %[3]q\n", pgtest.Signer, pgtest.Owner, pgtest.Password))
	w.write("pgbouncer.ini", fmt.Sprintf(`[databases]
* = host=127.0.0.1 port=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_file = %s
pool_mode = transaction
default_pool_size = 8
server_round_robin = 1
`, serverPort, port, w.path("users.txt")))
	cmd := exec.Command(program, w.path("pgbouncer.ini"))
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--user", "postgres")
	}
	testkit.OK(w.t, cmd.Start())
	w.t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	w.eventually("PgBouncer", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return address
}

func TestPeerPgBouncer(t *testing.T) {
	f := newFleet(t, nil)
	f.db = f.useDatabase(pgtest.Start(t))
	pooled := strings.NewReplacer(f.db.Server.Address(), startPgBouncer(f.workspace, f.db))
	f.withURL(pooled.Replace(f.db.URL(pgtest.Owner))).run("store", "init", "--role", pgtest.Signer)
	f.workspace = f.withURL(pooled.Replace(f.db.URL(pgtest.Signer)))
	f.run("store", "import")
	a, b := f.startReplica(), f.startReplica()
	onA, onB := f.loadOn(a), f.loadOn(b)
	f.flows(onA, onB)
	f.run("key", "rotate", "k", "--generate")
	f.flows(onA, onB)
	f.finish(onA, onB)

	onA = f.loadOn(a)
	f.freezeHoldingALog(a)
	b.work()
	a.server.kill()
	onA.stop()
	f.run("doctor")
	f.audited()
}

func TestPeerPostgresOverTLS(t *testing.T) {
	f, server := newFleet(t, nil), pgtest.Start(t)
	certificate := func(name, host string) string {
		cmd := exec.Command(testkit.Tool(t, "openssl"), "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN="+name,
			"-addext", "subjectAltName="+host, "-keyout", name+".key", "-out", name+".crt")
		cmd.Dir = server.Data()
		testkit.OK(t, cmd.Run())
		owner := testkit.Must(os.Stat(cmd.Dir)).Sys().(*syscall.Stat_t)
		testkit.OK(t, os.Chown(filepath.Join(cmd.Dir, name+".key"), int(owner.Uid), int(owner.Gid)))
		return filepath.Join(cmd.Dir, name+".crt")
	}
	ours, another := certificate("ours", "IP:127.0.0.1"), certificate("another", "DNS:db.example.com")
	f.moveTo(server)
	trusting := func(authority string) *workspace {
		return f.withURL(strings.Replace(f.db.URL(pgtest.Signer), "disable", "verify-full&sslrootcert="+authority, 1))
	}
	server.Restart("ssl=on", "ssl_cert_file=another.crt", "ssl_key_file=another.key")
	trusting(another).says(exitUnfinished, "for another host name", "sign-blob", "blob", "-i", "k")
	server.Restart("ssl_cert_file=ours.crt", "ssl_key_file=ours.key")
	trusting(another).says(exitUnfinished, "not from the authority", "sign-blob", "blob", "-i", "k")
	f.workspace = trusting(ours)
	f.startReplica().work()
	f.audited()
}

func TestPeerFailoverToASynchronousStandby(t *testing.T) {
	f := newFleet(t, nil)
	f.moveTo(pgtest.Start(t))
	standby := f.withStandby()
	f.db.Server.Restart("synchronous_standby_names=*")
	onA, onB := f.loadOn(f.startReplica()), f.loadOn(f.startReplica())
	f.flows(onA, onB)
	f.db.Server.Kill()
	f.grows(&onA.failed)
	standby.Promote()
	f.flows(onA, onB)
	onA.stop()
	onB.stop()
	f.audited()
}

func TestPeerFailoverToAStandbyThatIsBehind(t *testing.T) {
	f := newFleet(t, nil)
	f.moveTo(pgtest.Start(t))
	standby := f.withStandby()
	standby.Kill()
	replica := f.startReplica()
	replica.work()
	f.db.Server.Kill()
	standby.Restart()
	standby.Promote()
	replica.refusesAll()
	f.startReplica().refusesAll()

	standby.Kill()
	f.db.Server.Restart()
	replica.shows("/readyz", `"ready":true`)
	replica.sign(http.StatusOK)
	f.audited()
}

func TestPeerPostgresManual(t *testing.T) {
	f, server := newFleet(t, nil), pgtest.Start(t)
	f.run("psi", "seal", "actions.jsonl")
	page := readDoc(filepath.Join(testkit.Root(), "docs", "postgres.md"))
	admin := &pgtest.Database{Server: server, Name: "postgres"}
	admin.Exec(pgtest.Admin, "DROP ROLE keeper, signer")
	for statement := range strings.Lines(codeBlocks(page, "sql")[0]) {
		admin.Exec(pgtest.Admin, strings.Replace(statement, "LOGIN", "LOGIN PASSWORD '"+pgtest.Password+"'", 1))
	}
	f.db = &pgtest.Database{Server: server, Name: "sealhost"}
	settings := codeBlocks(page, "toml")
	f.configure(settings[0])
	cmd := exec.Command("sh", "-euc", strings.Join(codeBlocks(page, "sh"), ""))
	cmd.Dir, cmd.Env = f.dir, f.withURL(f.db.URL("signer")).env
	cmd.Env = append(cmd.Env, "OWNER_URL="+f.db.URL("keeper"))
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}

	copied := server.NewDatabase()
	script := fmt.Sprintf(`%s --format custom "$OWNER_URL" | %s --dbname %q`, pgtest.Tool(t, "pg_dump"), pgtest.Tool(t, "pg_restore"), copied.URL("keeper"))
	dump := exec.Command("sh", "-ec", script)
	dump.Env = cmd.Env
	testkit.OK(t, dump.Run())
	f.withURL(copied.URL("signer")).run("doctor")

	server.Kill()
	f.write("hsm/config.toml", settings[1])
	for _, identity := range []string{"k", "issuer"} {
		f.move(".aes/keys/"+identity+"/private_key.pem", "record/keys/"+identity+"/private_key.pem")
	}
	f.run("sign-blob", "blob", "-i", "k")
	f.says(0, `"sequence_number":2,`, "psi", "seal", "actions.jsonl", "-i", "issuer")
	f.run("audit", "verify", "--checkpoint", "kept.note")
}
