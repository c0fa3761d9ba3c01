// Package workload is the application that every system under test carries:
// what a worker process sends, checks and reports.
//
// A worker prints "ready" once it is connected, starts when it reads "go",
// prints its [Report] and then "done", and serves its peers until it is killed.
// The adapters in C follow the same steps, in workload.h. The workers of a table
// are led through one [Step] after another instead.
package workload

import (
	"net"
	"net/netip"
	"slices"
	"time"
)

// A Kind is a pattern of traffic.
type Kind string

// The kinds of workload.
const (
	Throughput    Kind = "throughput"      // one way, as fast as the system takes messages
	Latency       Kind = "latency"         // one way, on a fixed schedule
	RoundTrip     Kind = "round-trip"      // one message at a time, back to back
	IdleRoundTrip Kind = "idle-round-trip" // one message at a time, with both ends asleep between
	Failover      Kind = "failover"        // a steady stream to a pair whose active fails
	Switchover    Kind = "switchover"      // a steady stream to a pair that changes roles
	Idle          Kind = "idle"            // a pair with no traffic

	TableLoad     Kind = "table-load"     // a table is written while its readers follow
	TableLate     Kind = "table-late"     // a reader comes to a full table
	TableResync   Kind = "table-resync"   // a reader comes with nearly all of it
	TableTakeover Kind = "table-takeover" // the senders are a pair, whose standby lists it all again
)

// TableKinds are those that a [Table] runs.
var TableKinds = []Kind{TableLoad, TableLate, TableResync, TableTakeover}

// Table reports whether the kind is one of [TableKinds].
func (k Kind) Table() bool { return slices.Contains(TableKinds, k) }

// Echoes reports whether receivers send each message back.
func (k Kind) Echoes() bool { return k == RoundTrip || k == IdleRoundTrip }

// Redundant reports whether the receivers are an active and its standby.
func (k Kind) Redundant() bool { return k == Failover || k == Switchover || k == Idle }

// A Shape is one of the ways in which midplane can carry a workload.
type Shape string

// The shapes.
const (
	Plain      Shape = "" // one group, one goroutine
	Connection Shape = "connection"
	Datagrams  Shape = "datagram"
	Pipes      Shape = "pipe"       // midplanectl pub and sub
	IdlePeers  Shape = "idlepeers"  // a connection, beside others to cards that do nothing
	IdleGroups Shape = "idlegroups" // one group in use, of 1,024
	BusyGroups Shape = "busygroups" // 1,024 groups in turn
	Goroutines Shape = "goroutines" // four, on one group
	OpenGroup  Shape = "open"       // whose members are whoever subscribes
	NetConn    Shape = "netconn"    // a Write for each message
	Call       Shape = "call"       // one at a time, to an address
	Calls      Shape = "calls"      // 32 at a time
	AnyCall    Shape = "anycall"    // one at a time, to any instance
	AnyCalls   Shape = "anycalls"   // 32 at a time
)

// Unicast reports whether there can be only one receiver.
func (s Shape) Unicast() bool {
	return slices.Contains([]Shape{Connection, Datagrams, IdlePeers, NetConn, Call, Calls}, s)
}

// Spreads reports whether each message goes to just one of the receivers.
func (s Shape) Spreads() bool { return s == AnyCall || s == AnyCalls }

// Replies reports whether each message is a request.
func (s Shape) Replies() bool { return s == Call || s == Calls || s.Spreads() }

// Sources returns how many goroutines of each sender send.
func (s Shape) Sources() int {
	switch s {
	case Goroutines:
		return 4
	case Calls, AnyCalls:
		return 32
	default:
		return 1
	}
}

// A Station is the interface that one worker uses.
type Station struct {
	Interface string
	MAC       net.HardwareAddr
	IP        netip.Addr
	MTU       int
}

// A Job is one worker's part in a trial.
type Job struct {
	System   string
	Kind     Kind
	Shape    Shape
	Size     int           // of each message or entry, in bytes
	Entries  int           // of a table
	Duration time.Duration // of the sending
	Interval time.Duration // between messages, for the kinds that are paced

	Stations []Station // the senders, then the receivers
	Senders  int
	Self     int // index into Stations

	// What is known of the fabric, for the systems that have to be told.
	Loss     float64
	LinkRate uint64 // of the bottleneck in bits per second, or 0

	Unreliable bool   // the system may lose messages: count them, and go on
	Directory  string // for the worker's files; removed after it
	Profile    string // where to write a CPU profile, if anywhere
}

// Station returns the worker's own station.
func (j Job) Station() Station { return j.Stations[j.Self] }

// Drops reports whether the fabric loses frames by design.
func (j Job) Drops() bool { return j.Loss > 0 || j.LinkRate > 0 }

// Sends reports whether the worker is one of the senders.
func (j Job) Sends() bool { return j.Self < j.Senders }

// Receivers returns the stations that the senders send to.
func (j Job) Receivers() []Station { return j.Stations[j.Senders:] }

// Multicast reports whether each message has more than one receiver.
func (j Job) Multicast() bool { return len(j.Receivers()) > 1 }

// To returns the stations that the worker sends to.
func (j Job) To() []Station {
	if j.Sends() || j.Kind.Echoes() {
		return j.otherSide()
	}
	return nil
}

// From returns the stations that the worker receives from.
func (j Job) From() []Station {
	if !j.Sends() || j.Kind.Echoes() {
		return j.otherSide()
	}
	return nil
}

func (j Job) otherSide() []Station {
	if j.Sends() {
		return j.Receivers()
	}
	return j.Stations[:j.Senders]
}

// An Endpoint is one worker's connection to the others through some system.
// Nothing closes it: the worker is killed.
type Endpoint interface {
	// Send sends a message to all of [Job.To]. It may wait for more to send with it.
	Send(message []byte) error
	// Push says that no more is coming for now.
	Push() error
	// Receive passes messages from [Job.From] to handle until it returns false.
	Receive(handle func(message []byte) bool) error
}

// A Switcher is an endpoint that can hand the active role to its standby.
type Switcher interface {
	Switchover() error
}

// A Repairer is an endpoint that counts its repairs.
type Repairer interface {
	// Resent waits until all is delivered, and returns the frames that were
	// sent again as a share of those that were sent.
	Resent() (float64, error)
}
