package server

import (
	"context"
	"math"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/node"
	"github.com/sealhost/sealhost/host/internal/signer"
)

// scrapePatience is how long a scrape waits for the gauges that read the record.
const scrapePatience = 250 * time.Millisecond

func getMetrics(c *call) error {
	return c.sendFrom(c.metrics.handler)
}

// metrics is what the server tells its operators.
type metrics struct {
	server            *Server
	registry          *prometheus.Registry
	handler           http.Handler
	requests          *prometheus.CounterVec
	strangers         prometheus.Counter
	signing           *prometheus.HistogramVec
	fsyncs            prometheus.Histogram
	reloadFailed      prometheus.Gauge
	backends, stopped *prometheus.GaugeVec

	// Collect gives these.
	restarts, lag, witnesses, unstamped, broken, expiries, callers, waiting, oldest, webhooks, tls *prometheus.Desc
	// earlier has the restarts under earlier configurations. Server.mu guards it.
	earlier map[string]int64

	// logBudget keeps an outage under load from filling the disk with its log.
	logBudget *rate.Limiter

	// gauges are those that the last reading of the record gave.
	gauges  atomic.Pointer[[]prometheus.Metric]
	reading singleflight.Group

	probing   sync.Mutex // held for probeTimeout at most
	probed    time.Time
	readiness api.Readiness
}

func newMetrics(s *Server) *metrics {
	registry := prometheus.NewRegistry()
	with, seconds := promauto.With(registry), prometheus.ExponentialBuckets(0.0001, 2.5, 14)
	m := &metrics{
		server: s, registry: registry,
		handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}),
		requests: with.NewCounterVec(prometheus.CounterOpts{
			Name: "sealhost_http_requests_total",
			Help: "Requests, by route and status, which is 499 if the caller hung up.",
		}, []string{"route", "code"}),
		strangers: with.NewCounter(prometheus.CounterOpts{
			Name: "sealhost_unknown_callers_total", Help: "Requests refused because they proved no known caller.",
		}),
		signing: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "sealhost_sign_duration_seconds", Help: "Signing sequences, by interceptor and outcome.",
			Buckets: seconds,
		}, []string{"interceptor", "outcome"}),
		fsyncs: with.NewHistogram(prometheus.HistogramOpts{
			Name: "sealhost_audit_fsync_duration_seconds", Help: "Each fsync of the audit chain.", Buckets: seconds,
		}),
		reloadFailed: with.NewGauge(prometheus.GaugeOpts{
			Name: "sealhost_reload_failed",
			Help: "1 if the last reload has failed, so that an older configuration runs.",
		}),
		backends: with.NewGaugeVec(prometheus.GaugeOpts{
			Name: "sealhost_backend_up",
			Help: "1 if a back end showed a pinned key at the last probe, each 30 seconds.",
		}, []string{"interceptor"}),
		stopped: with.NewGaugeVec(prometheus.GaugeOpts{
			Name: "sealhost_record_stopped", Help: "1 if the chain or the ledger takes no entry.",
		}, []string{"log"}),
		tls: prometheus.NewDesc("sealhost_tls_expiry_timestamp_seconds",
			"When the server's TLS certificate expires.", nil, nil),
		restarts: prometheus.NewDesc("sealhost_plugin_restarts_total",
			"Plugin processes that died or were replaced.", []string{"interceptor"}, nil),
		lag: prometheus.NewDesc("sealhost_mirror_lag_entries",
			"Entries that the mirror is not known to have.", nil, nil),
		witnesses: prometheus.NewDesc("sealhost_witness_lag_entries",
			"Entries under the latest checkpoint that a witness has not cosigned.", []string{"witness"}, nil),
		unstamped: prometheus.NewDesc("sealhost_timestamp_lag_checkpoints",
			"Stored checkpoints that have no time stamp yet.", nil, nil),
		broken: prometheus.NewDesc("sealhost_broken_keys",
			"Identities whose keyring is damaged or behind the chain, or whose back end fails the pin.", nil, nil),
		expiries: prometheus.NewDesc("sealhost_x509_expiry_timestamp_seconds",
			"When the X.509 chain of an identity's active key expires.", []string{"identity"}, nil),
		callers: prometheus.NewDesc("sealhost_caller_expiry_timestamp_seconds",
			"When a caller's access ends.", []string{"caller"}, nil),
		waiting: prometheus.NewDesc("sealhost_open_approvals", "Requests that wait for approval.", nil, nil),
		oldest: prometheus.NewDesc("sealhost_oldest_approval_age_seconds",
			"How long the oldest of those has waited.", nil, nil),
		webhooks: prometheus.NewDesc("sealhost_webhook_failures",
			"Tries in a row that have failed, by the webhook's place in the configuration.", []string{"webhook"}, nil),
		earlier:   map[string]int64{},
		logBudget: rate.NewLimiter(1, 20),
	}
	registry.MustRegister(m, collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

func (m *metrics) signed(a signer.Attempt) {
	m.signing.WithLabelValues(a.Interceptor, string(a.Outcome)).Observe(a.Took.Seconds())
}

func (m *metrics) synced(took time.Duration) { m.fsyncs.Observe(took.Seconds()) }

func (m *metrics) requestCounter(path string) func(status int) {
	ok := m.requests.WithLabelValues(path, "200")
	return func(status int) {
		if status == http.StatusOK {
			ok.Inc()
		} else {
			m.requests.WithLabelValues(path, strconv.Itoa(status)).Inc()
		}
	}
}

func (m *metrics) carryRestarts(old *node.Host) {
	for _, p := range old.Router.Describe() {
		m.earlier[p.Name] += p.Restarts
	}
}

// Describe implements [prometheus.Collector].
func (m *metrics) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		m.restarts, m.lag, m.witnesses, m.unstamped, m.broken, m.expiries, m.callers, m.waiting, m.oldest, m.webhooks,
		m.tls,
	} {
		out <- desc
	}
}

// Collect implements [prometheus.Collector].
func (m *metrics) Collect(out chan<- prometheus.Metric) {
	g := m.server.acquire()
	defer g.release()
	restarts := map[string]int64{}
	for _, p := range g.host.Router.Describe() {
		restarts[p.Name] += p.Restarts
	}
	for name, n := range restarts {
		m.server.mu.RLock()
		n += m.earlier[name]
		m.server.mu.RUnlock()
		out <- prometheus.MustNewConstMetric(m.restarts, prometheus.CounterValue, float64(n), name)
	}
	if g.host.Mirror == nil {
		out <- prometheus.MustNewConstMetric(m.lag, prometheus.GaugeValue, 0)
	}
	select {
	case <-m.reading.DoChan("", func() (any, error) { m.readGauges(); return nil, nil }):
	case <-time.After(scrapePatience):
	}
	if gauges := m.gauges.Load(); gauges != nil {
		for _, gauge := range *gauges {
			if gauge.Desc() != m.lag || g.host.Mirror != nil { // or a reload has dropped the mirror
				out <- gauge
			}
		}
	}
}

// readGauges leaves out those that the record does not give in time.
func (m *metrics) readGauges() {
	g := m.server.acquire()
	defer g.release()
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout) // scrapes share it, and may not wait
	defer cancel()
	var gauges []prometheus.Metric
	add := func(desc *prometheus.Desc, value int64, labels ...string) {
		gauges = append(gauges, prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...))
	}
	if g.host.Mirror != nil {
		if lag, err := g.host.Mirror.Lag(ctx); err == nil {
			add(m.lag, lag)
		}
	}
	lags, _ := g.host.Notary.WitnessLag(ctx)
	for name, lag := range lags {
		add(m.witnesses, lag, name)
	}
	if lag, err := g.host.Notary.StampLag(ctx); err == nil {
		add(m.unstamped, lag)
	}
	if broken, err := g.host.Keys.Broken(ctx, g.host.Signer.FailsPin); err == nil {
		add(m.broken, int64(len(broken)))
	}
	for identity, expires := range g.host.Keys.X509Expiries(ctx) {
		add(m.expiries, expires.Unix(), identity)
	}
	if waiting, err := g.host.Approvals(ctx); err == nil {
		var age time.Duration
		if len(waiting) > 0 {
			age = time.Since(waiting[0].Requested)
		}
		add(m.waiting, int64(len(waiting)))
		add(m.oldest, int64(math.Ceil(age.Seconds())))
	}
	for _, c := range g.cfg.Server.Callers {
		if !c.Expires.At.IsZero() {
			add(m.callers, c.Expires.At.Unix(), c.Name)
		}
	}
	if g.tls != nil {
		add(m.tls, g.tls.Certificates[0].Leaf.NotAfter.Unix())
	}
	for i, hook := range g.webhooks {
		add(m.webhooks, hook.Failures(), strconv.Itoa(i+1))
	}
	m.gauges.Store(&gauges)
}
