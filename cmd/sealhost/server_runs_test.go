package main

import (
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/testdata/testkit"
)

// want sends "METHOD /path BODY" as a browser would, and demands the status.
func (s *serving) want(status int, token, request string) string {
	s.t.Helper()
	parts := append(strings.SplitN(request, " ", 3), "")
	req := testkit.Must(http.NewRequest(parts[0], s.url+parts[1], strings.NewReader(parts[2])))
	req.Header.Set("Accept", "text/html")
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := http.DefaultClient.Do(req)
	testkit.OK(s.t, err)
	defer resp.Body.Close()
	body := string(testkit.Must(io.ReadAll(resp.Body)))
	if resp.StatusCode != status {
		s.t.Errorf("%s: got %d %.300s, want %d", request, resp.StatusCode, body, status)
	}
	return body
}

// withRuns returns a workspace with certified runs, and the token of its caller.
func withRuns(t *testing.T, serverSettings string, runs ...string) (*workspace, string) {
	w := withNotary(t)
	w.configure("[server]\n" + serverSettings)
	w.run("key", "generate", "system_id")
	for _, run := range runs {
		testkit.OK(t, writeRun(w.path("runs/"+run)))
		w.run("certify", "--run-id", run)
	}
	return w, w.allowCaller()
}

func TestOnlyPublicRunsNeedNoToken(t *testing.T) {
	t.Parallel()
	for settings, public := range map[string]string{
		"":                    "open secret",
		"behind_proxy = true": "",
		"public_runs = []":    "",
		"behind_proxy = true\npublic_runs = ['op*']": "open",
		"behind_proxy = true\npublic_runs = ['*']":   "open secret",
	} {
		t.Run(settings, func(t *testing.T) {
			t.Parallel()
			w, token := withRuns(t, settings, "open", "secret")
			s, statusOf := w.serve(), map[bool]int{true: http.StatusOK, false: http.StatusUnauthorized}
			list := s.want(statusOf[public != ""], "", "GET /v1/certificates")
			all := s.want(http.StatusOK, token, "GET /v1/certificates")
			for _, run := range []string{"open", "secret"} {
				isPublic := strings.Contains(public, run)
				if strings.Contains(list, run) != isPublic || !strings.Contains(all, run) {
					t.Errorf("a stranger's list is %s, and a caller's %s", list, all)
				}
				for _, route := range []string{"/v1/certificates/", "/v1/verify/", "/api/v1/verify/"} {
					s.want(statusOf[isPublic], "", "GET "+route+run)
					s.want(statusOf[isPublic], "wrong", "GET "+route+run)
					s.want(http.StatusOK, token, "GET "+route+run)
				}
			}
			if !strings.Contains(public, "secret") {
				s.want(http.StatusUnauthorized, "", "GET /v1/certificates/absent")
			}
			// This fetches the certificate too, as that workspace has none.
			newWorkspace(t).run("audit", "prove", "--run-id", "secret", "--server", s.url,
				"--token-source", "file:"+w.path("ci.token"))
		})
	}
}

func TestNoVerdictOfAServerNamesAnUnlistedFile(t *testing.T) {
	t.Parallel()
	for _, gate := range []string{"", "[gate]\nstrict_ledger = false"} {
		w, _ := withRuns(t, gate, "r")
		w.write("runs/r/merger-plans.txt", "")
		testkit.OK(t, os.Rename(w.path("runs/r/report.html"), w.path("runs/r/REPORT.html")))
		page := w.serve().want(http.StatusOK, "", "GET /v1/verify/r")
		if strings.Contains(page, "merger") || strings.Contains(page, "REPORT") || !strings.Contains(page, "withheld") {
			t.Errorf("with %q the page is\n%s", gate, page)
		}
	}
}

func TestACallerReplacesOnlyItsOwnCertificates(t *testing.T) {
	t.Parallel()
	w, admin := withRuns(t, "")
	tokens := map[string]string{}
	for _, team := range []string{"a", "b"} {
		w.run("key", "generate", team)
		w.configure("[[server.caller]]\nname = '" + team + "'\nidentities = ['" + team + "']\nactions = ['certify']\n" +
			w.run("token", team+".token"))
		tokens[team] = strings.TrimSpace(w.read(team + ".token"))
	}
	testkit.OK(t, writeRun(w.path("runs/r")))
	s := w.serve()
	as := func(identity string) string {
		return `POST /v1/certify {"run_id": "r", "identity": "` + identity + `"}`
	}
	s.want(http.StatusOK, tokens["a"], as("a"))
	s.want(http.StatusOK, tokens["a"], as("a"))
	s.want(http.StatusForbidden, tokens["b"], as("b"))
	w.run("gate", "--run-id", "r", "--signer", "a")
	w.says(0, "another signer's certificate", "audit", "log", "--json", "--outcome", "refused", "--subject", "r")

	// The copy counts as well, and so does a certificate that cannot be read.
	testkit.OK(t, os.Remove(w.path("runs/r/run_manifest.json")))
	s.want(http.StatusForbidden, tokens["b"], as("b"))
	s.want(http.StatusOK, admin, as("b"))
	w.write("runs/r/run_manifest.json", "{")
	s.want(http.StatusForbidden, tokens["b"], as("b"))
}
