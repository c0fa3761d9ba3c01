package bench

import (
	"testing"
	"time"

	"github.com/midplane-net/midplane/bench/internal/host"
	"github.com/midplane-net/midplane/bench/internal/system"
	"github.com/midplane-net/midplane/bench/internal/workload"
)

func TestParseScenario(t *testing.T) {
	for _, name := range Suite {
		if _, err := ParseScenario(name); err != nil {
			t.Error(err)
		}
	}
	s, err := ParseScenario("loss5-3k-7pct")
	if err != nil || s.Receivers != 5 || s.Size != 3072 || s.Loss != 0.07 {
		t.Errorf("got %+v, %v", s, err)
	}
	for name, want := range map[string]int{"table3-64": 1e6, "table3-64-10m": 1e7, "table2-1m": 256, "table-late-5k": 5000} {
		if s, err := ParseScenario(name); err != nil || s.Entries != want {
			t.Errorf("%s: got %+v, %v", name, s, err)
		}
	}
	for _, name := range []string{
		"table0-64", "table3-15", "table3-2m", "table3-64-0", "table3-64-11m", "table3-1m-1m", "table-soon",
		"", "fanout", "fanout0-64", "fanout65-64", "fanout1-17m", "fanout1-99999999m", "incast8-4", "goroutines1-4", "connection2-64", "datagram1-2k", "netconn2-64", "calls2-64", "anycall2-4",
	} {
		if _, err := ParseScenario(name); err == nil {
			t.Errorf("%q was accepted", name)
		}
	}
}

func TestOutageChecksBothMatesAsOneStream(t *testing.T) {
	// mate saw these sequence numbers, one a millisecond from the given time.
	mate := func(start int, sequences ...int) (o host.Outcome) {
		for i, sequence := range sequences {
			o.Arrivals = append(o.Arrivals, workload.Arrival{Sequence: sequence, Time: time.Duration(start+i) * time.Millisecond})
		}
		return o
	}
	tests := []struct {
		name             string
		fault            Fault
		standby          host.Outcome
		outage, repeated float64 // an outage of 0 wants an error
	}{
		{"from the fault", Kill, mate(12, 2, 3), 10, 0},
		{"longest gap", Handover, mate(12, 2, 3), 11, 0},
		{"repeat", Kill, mate(12, 1, 2, 3), 10, 1},
		{"lost between the mates", Kill, mate(12, 3), 0, 0},
		{"lost at the end", Kill, mate(12, 2), 0, 0},
		{"reordered", Kill, mate(12, 1, 3, 2), 0, 0},
		{"false takeover", Kill, mate(1, 2, 3), 0, 0},
		{"no takeover", Kill, mate(12), 0, 0},
	}
	for _, test := range tests {
		trial := &trial{
			Kind: workload.Failover, Fault: test.fault, Senders: 1,
			system:    &system.System{},
			faultTime: 2 * time.Millisecond,
			outcomes:  []host.Outcome{{Messages: 4}, mate(0, 0, 1), test.standby},
		}
		m, err := trial.metrics()
		if (err != nil) != (test.outage == 0) || err == nil && (m[Outage] != test.outage || m[Repeated] != test.repeated) {
			t.Errorf("%s: got %v, %v", test.name, m, err)
		}
	}
}
