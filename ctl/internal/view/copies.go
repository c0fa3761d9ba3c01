package view

import (
	"fmt"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/table"
)

// The parts that a process has in a table.
const writer, standby, reader = "writer", "standby", "reader"

// Copies shows one copy of a table a row, and then the keys that each has refused.
func Copies(s table.Status) string {
	var copies, refusals Table
	copies.Row("PART", "ADDR", "PID", "STATE", "ENTRIES", "LAG", "DIGEST", "RESYNCS", "REFUSED", "PREFIX", "NOTE")
	refusals.Row("ADDR", "PID", "REFUSED KEY", "REASON")
	refused := false
	add := func(part string, c table.CopyStatus) {
		if c.Silent {
			copies.Row(part, c.Addr, c.PID, "silent", "", "", "", "", "", "", c.Failure)
			return
		}
		state := "stale"
		if c.Synced {
			state = "synced"
		}
		copies.Row(part, c.Addr, c.PID, state, c.Entries, c.Lag, fmt.Sprintf("%016x", c.Digest), c.Resyncs, c.Refused, string(c.Prefix), c.Failure)
		for _, r := range c.Refusals {
			refused = true
			refusals.Row(c.Addr, c.PID, string(r.Key), r.Reason)
		}
	}
	if s.Writer.Addr != 0 {
		add(writer, s.Writer)
	}
	for _, c := range s.Readers {
		if c.Standby {
			add(standby, c)
		} else {
			add(reader, c)
		}
	}
	if refused {
		return copies.String() + "\n" + refusals.String()
	}
	return copies.String()
}

// Vacated reports whether a stream is what a table's last reader on a card has left
// behind. It holds nothing up, whatever its Blocked says.
func Vacated(s inspect.Stream) bool {
	_, _, ours := table.ParseService(s.Name)
	return ours && !s.Outgoing && len(s.Members) == 0
}

// A Tally sums up copies of one table.
type Tally struct {
	Copies, Stale, Resyncs, Refused int
	Lag                             uint64 // the greatest
}

// Add counts one more. Of one that is silent, nothing else is known.
func (t *Tally) Add(c table.CopyStatus) {
	t.Copies, t.Resyncs, t.Refused = t.Copies+1, t.Resyncs+c.Resyncs, t.Refused+c.Refused
	if !c.Synced {
		t.Stale++
	}
	if !c.Silent {
		t.Lag = max(t.Lag, c.Lag)
	}
}

// Tables shows one table a row.
func Tables(statuses []table.Status) *Table {
	t := new(Table)
	t.Row("TABLE", "OWNER", "WRITER", "ENTRIES", "COPIES", "STALE", "LAG", "RESYNCS", "REFUSED")
	for _, s := range statuses {
		var sum Tally
		for _, c := range s.Readers {
			sum.Add(c)
		}
		var entries any = s.Writer.Entries
		if s.Writer.Addr == 0 {
			entries = ""
		}
		t.Row(s.Table.Name, s.Table.Owner, orBlank(s.Writer.Addr), entries, sum.Copies, sum.Stale, sum.Lag, sum.Resyncs, sum.Refused)
	}
	return t
}
