package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/survey"
	"github.com/midplane-net/midplane/ctl/internal/view"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/table"
)

const metricsPath = "/metrics"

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

// A collector asks the node at each scrape, and so costs nothing in between.
type collector struct{ node *midplane.Node }

// Describe says nothing, since the node decides which counters there are.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	status, statusErr := c.node.Status()
	peers, peersErr := c.node.Peers()
	streams, streamsErr := c.node.Streams()
	clients, clientsErr := c.node.Clients()
	ctx := context.Background()
	tables, tablesErr := survey.Tables(ctx, c.node)
	if err := errors.Join(statusErr, peersErr, streamsErr, clientsErr, tablesErr); err != nil {
		metrics <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)
		return
	}
	s := scrape(metrics)
	s.status(status)
	s.streams(streams)
	s.tables(ctx, c.node, tables)
	s.gauge("clients", "Connected processes.", float64(len(clients)), nil)
	for _, peer := range peers {
		s.gauge("peer_up", "1 if the peer has been heard from lately.", oneIf(peer.Up), labels{"peer": peer.Addr.String()})
	}
}

type scrape chan<- prometheus.Metric

type labels = prometheus.Labels

func (s scrape) gauge(name, help string, value float64, l labels) {
	s <- prometheus.MustNewConstMetric(prometheus.NewDesc("midplane_"+name, help, nil, l), prometheus.GaugeValue, value)
}

func (s scrape) counter(name, help string, value uint64, l labels) {
	s <- prometheus.MustNewConstMetric(prometheus.NewDesc("midplane_"+name+"_total", help, nil, l), prometheus.CounterValue, float64(value))
}

func (s scrape) status(status inspect.Status) {
	s.gauge("info", "Always 1.", 1, labels{"addr": status.Addr.String(), "transport": status.Transport})
	for _, role := range []midplane.Role{midplane.Starting, midplane.Active, midplane.Standby, midplane.Suspended} {
		s.gauge("role", "1 for the processor's role, else 0.", oneIf(role == status.Role), labels{"role": role.String()})
	}
	s.gauge("term", "The counter of the highest term known for the logical node.", float64(status.Term), nil)
	s.gauge("no_witness", "1 while only the lack of a witness prevents a takeover.", oneIf(status.NoWitness), nil)
	s.gauge("pool_frames", "The size of the frame pool.", float64(status.Frames), nil)
	s.gauge("pool_free_frames", "Frames that neither the NIC nor a stream holds.", float64(status.FreeFrames), nil)
	s.counter("events", "Events since the start.", status.LastEvent, nil)
	for name, value := range status.Counters {
		s.counter(name, "The node's counter "+name+".", value, nil)
	}
	for _, plane := range status.Planes {
		l := labels{"interface": view.Text(plane.Interface)}
		s.gauge("plane_carrier", "1 if the interface has a carrier.", oneIf(plane.Carrier), l)
		for name, value := range plane.Counters {
			s.counter("plane_"+name, "The interface's counter "+name+".", value, l)
		}
	}
}

// streams sums the streams that have the same labels, as any number may.
func (s scrape) streams(streams []inspect.Stream) {
	type sum struct{ streams, blocked, queued, backlog, oldest float64 }
	sums := map[[3]string]sum{}
	for _, stream := range slices.DeleteFunc(streams, view.Vacated) {
		key := [3]string{streamLabel(stream.Name), string(stream.Kind), view.Direction(stream.Outgoing)}
		consumed := stream.Sent
		for _, m := range stream.Members {
			if m.Joined || stream.Kind != inspect.Group {
				consumed = min(consumed, m.Consumed)
			}
		}
		t := sums[key]
		sums[key] = sum{
			streams: t.streams + 1, blocked: t.blocked + oneIf(stream.Blocked != ""), queued: t.queued + float64(stream.QueuedBytes),
			backlog: t.backlog + float64(stream.Sent-consumed), oldest: max(t.oldest, stream.OldestAge.Seconds()),
		}
	}
	for key, t := range sums {
		l := labels{"name": key[0], "kind": key[1], "direction": key[2]}
		s.gauge("streams", "Open streams.", t.streams, l)
		s.gauge("streams_blocked", "Streams that something holds up.", t.blocked, l)
		s.gauge("stream_queued_bytes", "Bytes in send queues.", t.queued, l)
		s.gauge("stream_backlog_messages", "Messages sent that the slowest receiver has not consumed.", t.backlog, l)
		s.gauge("stream_oldest_seconds", "The age of the oldest unconsumed message.", t.oldest, l)
	}
}

// streamLabel leaves out the random end of a name that midplane has made up, or each
// reply and each reader of a table would begin a new series.
func streamLabel(name string) string {
	if _, part, _ := table.ParseService(name); part == table.Reading || control.Private(name) {
		name = name[:strings.LastIndexByte(name, '/')] + "/*"
	}
	return view.Text(name)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
