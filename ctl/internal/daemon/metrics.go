package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/view"
	"github.com/midplane-net/midplane/inspect"
)

const metricsPath = "/metrics"

func listenForScrapes(address string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("serve metrics: %w; choose another --metrics", err)
	}
	return listener, nil
}

func (d *daemon) serveMetrics(ctx context.Context, listener net.Listener) error {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{d.node}, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collectors.NewGoCollector())
	mux := http.NewServeMux()
	mux.Handle("GET "+metricsPath, promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve metrics: %w", err)
	}
	return nil
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("midplane_"+name, help, labels, nil)
}

var (
	infoMetric       = describe("info", "Always 1.", "addr", "transport")
	roleMetric       = describe("role", "1 for the processor's role, else 0.", "role")
	termMetric       = describe("term", "The counter of the highest term known for the logical node.")
	noWitnessMetric  = describe("no_witness", "1 while only the lack of a witness prevents a takeover.")
	framesMetric     = describe("pool_frames", "The size of the frame pool.")
	freeFramesMetric = describe("pool_free_frames", "Frames that neither the NIC nor a stream holds.")
	eventsMetric     = describe("events_total", "Events since the start.")
	clientsMetric    = describe("clients", "Connected processes.")
	carrierMetric    = describe("plane_carrier", "1 if the interface has a carrier.", "interface")
	peerUpMetric     = describe("peer_up", "1 if the peer has been heard from lately.", "peer")
	streamsMetric    = describe("streams", "Open streams.", streamLabels...)
	blockedMetric    = describe("streams_blocked", "Streams that something holds up.", streamLabels...)
	queuedMetric     = describe("stream_queued_bytes", "Bytes in send queues.", streamLabels...)
	backlogMetric    = describe("stream_backlog_messages", "Messages sent that the slowest receiver has not consumed.", streamLabels...)
	oldestMetric     = describe("stream_oldest_seconds", "The age of the oldest unconsumed message.", streamLabels...)

	streamLabels = []string{"name", "kind", "direction"}
)

// A collector asks the node at each scrape, and so costs nothing in between.
type collector struct{ node *midplane.Node }

// Describe says nothing, since the node decides which counters there are.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	status, statusErr := c.node.Status()
	peers, peersErr := c.node.Peers()
	streams, streamsErr := c.node.Streams()
	clients, clientsErr := c.node.Clients()
	if err := errors.Join(statusErr, peersErr, streamsErr, clientsErr); err != nil {
		metrics <- prometheus.NewInvalidMetric(infoMetric, err)
		return
	}
	s := scrape(metrics)
	s.status(status)
	s.streams(streams)
	s.gauge(clientsMetric, float64(len(clients)))
	for _, peer := range peers {
		s.gauge(peerUpMetric, oneIf(peer.Up), peer.Addr.String())
	}
}

type scrape chan<- prometheus.Metric

func (s scrape) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	s <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
}

func (s scrape) counter(desc *prometheus.Desc, value uint64, labels ...string) {
	s <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), labels...)
}

func (s scrape) status(status inspect.Status) {
	s.gauge(infoMetric, 1, status.Addr.String(), status.Transport)
	for _, role := range []midplane.Role{midplane.Starting, midplane.Active, midplane.Standby, midplane.Suspended} {
		s.gauge(roleMetric, oneIf(role == status.Role), role.String())
	}
	s.gauge(termMetric, float64(status.Term))
	s.gauge(noWitnessMetric, oneIf(status.NoWitness))
	s.gauge(framesMetric, float64(status.Frames))
	s.gauge(freeFramesMetric, float64(status.FreeFrames))
	s.counter(eventsMetric, status.LastEvent)
	for name, value := range status.Counters {
		s.counter(describe(name+"_total", "The node's counter "+name+"."), value)
	}
	for _, plane := range status.Planes {
		label := view.Text(plane.Interface)
		s.gauge(carrierMetric, oneIf(plane.Carrier), label)
		for name, value := range plane.Counters {
			s.counter(describe("plane_"+name+"_total", "The interface's counter "+name+".", "interface"), value, label)
		}
	}
}

// streams sums the streams that have the same labels, as any number may.
func (s scrape) streams(streams []inspect.Stream) {
	type sum struct{ streams, blocked, queued, backlog, oldest float64 }
	sums := map[[3]string]sum{}
	for _, stream := range streams {
		labels := [3]string{view.Text(stream.Name), string(stream.Kind), "in"}
		if stream.Outgoing {
			labels[2] = "out"
		}
		consumed := stream.Sent
		for _, m := range stream.Members {
			if m.Joined || stream.Kind != inspect.Group {
				consumed = min(consumed, m.Consumed)
			}
		}
		t := sums[labels]
		sums[labels] = sum{
			streams: t.streams + 1, blocked: t.blocked + oneIf(stream.Blocked != ""), queued: t.queued + float64(stream.QueuedBytes),
			backlog: t.backlog + float64(stream.Sent-consumed), oldest: max(t.oldest, stream.OldestAge.Seconds()),
		}
	}
	for labels, t := range sums {
		s.gauge(streamsMetric, t.streams, labels[:]...)
		s.gauge(blockedMetric, t.blocked, labels[:]...)
		s.gauge(queuedMetric, t.queued, labels[:]...)
		s.gauge(backlogMetric, t.backlog, labels[:]...)
		s.gauge(oldestMetric, t.oldest, labels[:]...)
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
