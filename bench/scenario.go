// Package bench measures midplane and its peers side by side.
//
// A scenario is run as rounds, each with one trial of every system, so that a
// change in the machine's speed touches them all alike. A trial has a fresh
// fabric and one worker process on each card. Results are medians over rounds.
package bench

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/midplane-net/midplane/bench/internal/system"
	"github.com/midplane-net/midplane/bench/internal/workload"
)

// Suite names the scenarios of a full run.
var Suite = []string{
	"fanout1-64", "fanout3-64", "fanout8-64", "fanout3-256", "fanout3-1k", "fanout3-16k",
	"loss3-64", "loss3-64-5pct", "gigabit3-64", "gigabit8-64", "incast8-64", "jumbo3-64",
	"connection1-64", "datagram1-64", "pipe3-64", "idlepeers1-64", "idlegroups3-64", "busygroups3-64", "goroutines3-64",
	"open3-64", "netconn1-64", "netconn1-64k", "call1-64", "calls1-64", "anycall3-64", "anycalls3-64",
	"rtt", "rtt-paced", "rtt-netconn", "latency",
	"switchover", "failover-cut", "failover-kill", "idle",
	"table3-64", "table8-64", "table-late", "table-resync", "table-takeover",
}

// SuiteRounds is the rounds of each throughput scenario in a full run, which then
// takes about a quarter of an hour.
const SuiteRounds = 3

const (
	standardMTU = 1500
	jumboMTU    = 9000
	gigabit     = 1_000_000_000

	maxMembers      = 64
	maxMessageSize  = 16 << 20
	maxDatagramSize = 1400
)

// A Fault is what happens to the active of a pair.
type Fault int

// The faults.
const (
	NoFault Fault = iota
	Handover
	CableCut
	Kill
)

// A Scenario is a workload on a fabric.
type Scenario struct {
	Name               string
	Kind               workload.Kind
	Shape              workload.Shape
	Senders, Receivers int
	Size               int
	Entries            int // of a table
	Duration, Interval time.Duration
	Rounds             int

	MTU              int
	Loss             float64 // at each receiver
	Uplink, Downlink uint64  // of each sender and each receiver, in bits per second
	Fault            Fault
}

var fixedScenarios = []Scenario{
	{Name: "rtt", Kind: workload.RoundTrip, Receivers: 1, Duration: 700 * time.Millisecond, Rounds: 5},
	{Name: "rtt-paced", Kind: workload.IdleRoundTrip, Receivers: 1, Duration: 1200 * time.Millisecond, Interval: 5 * time.Millisecond, Rounds: 5},
	{Name: "rtt-netconn", Kind: workload.RoundTrip, Shape: workload.NetConn, Receivers: 1, Duration: 700 * time.Millisecond, Rounds: 5},
	{Name: "latency", Kind: workload.Latency, Receivers: 1, Duration: 700 * time.Millisecond, Interval: 10 * time.Microsecond, Rounds: 5},
	outage("switchover", workload.Switchover, Handover),
	outage("failover-cut", workload.Failover, CableCut),
	outage("failover-kill", workload.Failover, Kill),
	{Name: "idle", Kind: workload.Idle, Receivers: 2, Duration: 2 * time.Second, Rounds: 3},
}

func outage(name string, kind workload.Kind, fault Fault) Scenario {
	return Scenario{Name: name, Kind: kind, Fault: fault, Receivers: 2, Duration: 400 * time.Millisecond, Interval: 200 * time.Microsecond, Rounds: 15}
}

var throughputName = regexp.MustCompile(`^(fanout|loss|gigabit|incast|jumbo|connection|datagram|pipe|idlepeers|idlegroups|busygroups|goroutines|open|netconn|calls?|anycalls?)(\d{1,3})-(\d{1,8})([km]?)(?:-(\d{1,2})pct)?$`)

// ScenarioNames says what [ParseScenario] accepts.
const ScenarioNames = `rtt, rtt-paced, rtt-netconn, latency, switchover, failover-cut, failover-kill, idle, or
a family with members and a size, as in fanout5-300, loss3-2k and loss3-64-5pct.
The families are fanout, loss, gigabit, incast and jumbo; netconn (a Write for each message, beside TCP);
and for midplane alone open (an open group), connection, datagram, call and calls (1 and 32 callers),
anycall and anycalls (the same, spread over the members),
pipe (pub to sub), idlepeers (a connection beside 32 idle ones to other cards), idlegroups and
busygroups (1,024 open, one or all in use) and goroutines (four send).
Tables are tableN-SIZE (N readers; SIZE includes a key of 16 bytes), table-late, table-resync and table-takeover.
They have a million entries, or 256 MiB if that is less, or as many as in table3-64-10m and table-late-50k.
Redis takes part up to two million`

// ParseScenario returns the scenario that a name describes.
func ParseScenario(name string) (Scenario, error) {
	if i := slices.IndexFunc(fixedScenarios, func(s Scenario) bool { return s.Name == name }); i >= 0 {
		s := fixedScenarios[i]
		s.Senders, s.Size, s.MTU = 1, 64, standardMTU
		return s, nil
	}
	if parts := tableName.FindStringSubmatch(name); parts != nil {
		return parseTable(parts)
	}
	parts := throughputName.FindStringSubmatch(name)
	if parts == nil {
		return Scenario{}, fmt.Errorf("no scenario is named %q; use %s", name, ScenarioNames)
	}
	family, members, percent := parts[1], digits(parts[2]), parts[5]
	size := sizeOf(parts[3], parts[4])
	if members < 1 || members > maxMembers || size > maxMessageSize {
		return Scenario{}, fmt.Errorf("%s: there may be 1 to %d members, and up to %d bytes", name, maxMembers, maxMessageSize)
	}
	s := Scenario{
		Name: name, Kind: workload.Throughput, Senders: 1, Receivers: members, Size: int(size),
		Duration: 700 * time.Millisecond, Rounds: 5, MTU: standardMTU,
	}
	switch family {
	case "loss":
		s.Loss = 0.01
	case "gigabit":
		s.Uplink = gigabit
	case "jumbo":
		s.MTU = jumboMTU
	case "incast":
		s.Senders, s.Receivers, s.Downlink = members, 1, gigabit
	case "fanout":
	default:
		s.Shape = workload.Shape(family)
	}
	switch {
	case s.Size < workload.LabelSize && (family == "incast" || s.Shape.Sources() > 1 || s.Shape.Spreads()):
		return Scenario{}, fmt.Errorf("%s: a message needs %d bytes to name its sender", name, workload.LabelSize)
	case s.Shape.Unicast() && members > 1:
		return Scenario{}, fmt.Errorf("%s: the family %s has one receiver", name, family)
	case s.Shape == workload.Datagrams && s.Size > maxDatagramSize:
		return Scenario{}, fmt.Errorf("%s: a datagram must fit in a frame, so use up to %d bytes", name, maxDatagramSize)
	}
	if percent != "" {
		s.Loss = float64(digits(percent)) / 100
	}
	return s, nil
}

func digits(text string) int {
	n, _ := strconv.Atoi(text) // the pattern allows only a few
	return n
}

func sizeOf(number, unit string) int64 {
	return int64(digits(number)) << map[string]int{"k": 10, "m": 20}[unit]
}

func (s Scenario) workers() int { return s.Senders + s.Receivers }

func (s Scenario) idlePeers() int {
	if s.Shape == workload.IdlePeers {
		return system.IdlePeers
	}
	return 0
}

func (s Scenario) linkRate() uint64 { return max(s.Uplink, s.Downlink) }

// drops reports whether the fabric loses frames by design.
func (s Scenario) drops() bool { return s.Loss > 0 || s.linkRate() > 0 }

// needsLab reports whether the scenario needs a say over the switch, spare
// cards, or one clock for all workers.
func (s Scenario) needsLab() bool {
	return s.drops() || s.idlePeers() > 0 || s.Kind == workload.Latency || s.Kind.Redundant() || s.Kind.Table()
}

// suits reports whether a system has a row in the scenario.
func (s Scenario) suits(sys *system.System) bool {
	if sys.Unreliable && s.drops() || sys.Fragile && s.Loss > 0 || sys.Offload && s.linkRate() > 0 {
		return false
	}
	if sys.MaxEntries > 0 && s.Entries > sys.MaxEntries {
		return false
	}
	if s.Shape != workload.Plain && !slices.Contains(sys.Shapes, s.Shape) {
		return false
	}
	return slices.Contains(sys.Kinds, s.Kind) && sys.Carries(s.Size, s.MTU)
}
