// Package webhook tells other services of the chain's entries, as Standard Webhooks has it.
package webhook

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/hashicorp/go-hclog"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/interceptor"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

const (
	sendTimeout = 10 * time.Second
	minSecret   = 24
)

// A Hook is one [[server.webhook]].
type Hook struct {
	id, url string
	signer  *standardwebhooks.Webhook // nil if there is no secret
	events  []string
	isSlack bool
	// link returns the public address of a path, or "".
	link func(path string) string
	log  hclog.Logger

	failures atomic.Int64
}

// New reads a webhook's secrets.
func New(settings config.Webhook, link func(path string) string, log hclog.Logger) (h *Hook, err error) {
	h = &Hook{id: settings.ID(), url: settings.URL, isSlack: strings.EqualFold(settings.Format, "slack"), log: log}
	h.link = link
	if h.events = strings.Fields(strings.ToLower(strings.Join(settings.Events, " "))); len(h.events) == 0 {
		h.events = config.WebhookEvents()[:4]
	}
	if !config.IsSecure(h.url) {
		if h.url, err = interceptor.ReadSecret(settings.URL); err != nil {
			return nil, err
		}
		if h.url = strings.TrimSpace(h.url); !config.IsSecure(h.url) {
			return nil, interceptor.Errorf(interceptor.Invalid, "%s has no https URL", settings.URL)
		}
	}
	if settings.SecretSource == "" {
		return h, nil
	}
	secret, err := interceptor.ReadSecret(settings.SecretSource)
	if err != nil {
		return nil, err
	}
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(strings.TrimSpace(secret), "whsec_"))
	if err != nil || len(key) < minSecret {
		return nil, interceptor.Errorf(interceptor.Invalid, "%s has no key of %d bytes or more in base64",
			settings.SecretSource, minSecret).WithHint("make one with: echo whsec_$(openssl rand -base64 32)")
	}
	h.signer, err = standardwebhooks.NewWebhookRaw(key)
	return h, err
}

// Failures counts the tries in a row that have failed.
func (h *Hook) Failures() int64 { return h.failures.Load() }

// typeOf returns an entry's event as the configuration names it, and what kind of that it is.
func typeOf(e *audit.Entry) string {
	if e.Outcome != audit.OK && e.Outcome != "" {
		return string(e.Outcome) + "." + e.Event
	}
	return e.Event + "." + cmp.Or(e.Action, string(e.Purpose), "changed")
}

func (h *Hook) wants(e *audit.Entry) bool {
	event, _, _ := strings.Cut(typeOf(e), ".")
	return slices.Contains(h.events, event)
}

func (h *Hook) body(line api.Line) ([]byte, error) {
	e, page := line.Entry, ""
	if e.Event == audit.EventApproval {
		page = h.link(api.ApprovalPath(e.ApprovalID))
	}
	if h.isSlack {
		return json.Marshal(struct {
			Text   string `json:"text"`
			Unfurl bool   `json:"unfurl_links"`
		}{Text: chatText(e, page)})
	}
	return json.Marshal(struct {
		Type      string         `json:"type"`
		Timestamp time.Time      `json:"timestamp"`
		Origin    string         `json:"origin"`
		Summary   string         `json:"summary"`
		URL       string         `json:"url,omitzero"`
		Data      jsontext.Value `json:"data"`
	}{typeOf(e), e.Time, line.Origin, interceptor.Printable(e.Summary()), page, line.Bytes})
}

// chatText puts users' text into a block of code, in which nothing is a mention, a link or
// markup. Slack reads its own three characters there too.
func chatText(e *audit.Entry, page string) string {
	const maxText = 3000
	plain := strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "`", "'")
	text := fmt.Sprintf("sealhost: %s, entry %d\n```\n%s\n```",
		typeOf(e), e.Seq, plain.Replace(interceptor.Excerpt(e.Summary(), maxText)))
	if page != "" {
		text += "\n" + page
	} else if e.Event == audit.EventApproval && e.Action == audit.ActionRequest {
		text += fmt.Sprintf("\nTo look at it: `sealhost approval show %s`", e.ApprovalID)
	}
	return text
}

var client = &http.Client{
	Timeout:       sendTimeout,
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// send returns an error that has nothing of the URL but its host.
func (h *Hook) send(ctx context.Context, line api.Line) error {
	body, err := h.body(line)
	if err != nil {
		return err
	}
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, h.url, bytes.NewReader(body)) // New has parsed it
	id, now := fmt.Sprintf("msg_%s_%d", path.Base(line.Origin), line.Entry.Seq), time.Now()
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set(standardwebhooks.HeaderWebhookID, id)
	req.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	if h.signer != nil {
		signature, _ := h.signer.Sign(id, now, body) // an HMAC cannot fail
		req.Header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	}
	resp, err := client.Do(req)
	if err != nil {
		return fmt.Errorf("%s: %w", req.URL.Host, errors.Unwrap(err))
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("%s answered %d", req.URL.Host, resp.StatusCode)
	}
	return nil
}
