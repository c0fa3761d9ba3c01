package view

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/midplane-net/midplane/inspect"
)

// Status shows a node, its planes, and the counters that are not zero.
func Status(s inspect.Status) string {
	var node, planes, counters Table
	node.Row("addr", s.Addr)
	node.Row("role", s.Role)
	node.Row("term", s.Term)
	if s.NoWitness {
		node.Row("no witness", "the mate is silent, and no takeover follows: see midplanectl doctor")
	}
	node.Row("version", s.Release)
	node.Row("keys", s.Keys)
	node.Row("arbiter", s.Settings.Arbiter)
	node.Row("timers", fmt.Sprintf("link-tolerance %v, hang-timeout %v, probe-interval %v, switchover-timeout %v",
		s.Settings.LinkTolerance, s.Settings.HangTimeout, s.Settings.ProbeInterval, s.Settings.SwitchoverTimeout))
	node.Row("transport", s.Transport)
	node.Row("frames", fmt.Sprintf("%d free of %d", s.FreeFrames, s.Frames))

	addCounters := func(prefix string, named map[string]uint64) {
		for _, name := range slices.Sorted(maps.Keys(named)) {
			if named[name] != 0 {
				counters.Row(prefix+name, named[name])
			}
		}
	}
	counters.Row("COUNTER", "VALUE")
	addCounters("", s.Counters)
	planes.Row("PLANE", "MAC", "MTU", "CARRIER")
	for _, p := range s.Planes {
		planes.Row(p.Interface, p.MAC, p.MTU, upOrDown(p.Carrier))
		addCounters(p.Interface+" ", p.Counters)
	}
	return node.String() + "\n" + planes.String() + "\n" + counters.String()
}

// Summary shows a node in one row.
func Summary(s inspect.Status) *Table {
	var planes []string
	for _, p := range s.Planes {
		planes = append(planes, strings.TrimSpace(fmt.Sprint(p.Interface, " ", upOrDown(p.Carrier), " ", p.MTU)))
	}
	role := s.Role.String()
	if s.NoWitness {
		role += ", no witness"
	}
	t := new(Table)
	t.Row("ROLE", "TERM", "VERSION", "KEYS", "TRANSPORT", "PLANES", "REPAIRS", "LOST")
	t.Row(role, s.Term, s.Release, keys(s.Keys), s.Transport, strings.Join(planes, ", "), s.Counters["repairs"], s.Counters["messages_lost"])
	return t
}

// keys makes one word of them, for those who cut columns.
func keys(fingerprints string) string { return strings.ReplaceAll(fingerprints, " ", ",") }

// Peers shows one processor a row.
func Peers(peers []inspect.Peer) *Table {
	t := new(Table)
	t.Row("PEER", "STATE", "ROLE", "TERM", "LINK", "MAC", "MTU", "INCARNATION", "VERSION", "KEYS")
	for _, p := range peers {
		t.Row(p.Addr, upOrDown(p.Up), p.Role, p.Term, p.Link, p.MAC, p.MTU, p.Incarnation, p.Release, keys(p.Keys))
	}
	return t
}

// Streams shows one receiver a row, and under each stream what holds it up.
func Streams(streams []inspect.Stream) *Table {
	t := new(Table)
	t.Row("STREAM", "KIND", "WAY", "FROM", "TO", "PID", "SENT", "RECEIVED", "CONSUMED", "REPAIRS", "OLDEST", "NOTE")
	for _, s := range slices.DeleteFunc(slices.Clone(streams), Vacated) {
		way, age := Direction(s.Outgoing), orBlank(s.OldestAge.Round(time.Millisecond))
		if len(s.Members) == 0 {
			t.Row(s.Name, s.Kind, way, s.From, orBlank(s.To), "", s.Sent, "", "", "", age, blocked(s.Blocked))
		}
		culprit := Culprit(s)
		for i, m := range s.Members {
			notes := memberNotes(m)
			if i == culprit && s.Blocked != "" {
				notes = slices.Insert(notes, 0, blocked(s.Blocked))
			}
			oldest := age
			if m.Consumed >= s.Sent && i != culprit {
				oldest = ""
			}
			t.Row(s.Name, s.Kind, way, s.From, cmp.Or(m.Addr, s.To), orBlank(m.PID), s.Sent, m.Received, m.Consumed, m.Repairs, oldest, strings.Join(notes, "; "))
		}
	}
	return t
}

// Culprit returns the index of the member that a stream's Blocked names, or else zero.
func Culprit(s inspect.Stream) int {
	return max(0, slices.IndexFunc(s.Members, func(m inspect.Member) bool {
		return strings.HasPrefix(s.Blocked, m.Addr.String()+":") || strings.HasPrefix(s.Blocked, fmt.Sprintf("process %d ", m.PID))
	}))
}

func blocked(why string) string {
	if why == "" {
		return ""
	}
	return "BLOCKED: " + why
}

func memberNotes(m inspect.Member) (notes []string) {
	if !m.Joined {
		notes = append(notes, "not joined: "+m.Reason)
	}
	if m.LostFirst != 0 {
		notes = append(notes, fmt.Sprintf("may have missed %d to %d: %s", m.LostFirst, m.LostLast, m.LostReason))
	}
	return notes
}

// Clients shows one process a row.
func Clients(clients []inspect.Client) *Table {
	t := new(Table)
	t.Row("PID", "UID", "COMMAND", "SENDS", "RECEIVES")
	for _, c := range clients {
		names := map[bool][]string{}
		for _, h := range c.Handles {
			names[h.Outgoing] = append(names[h.Outgoing], h.Name)
		}
		t.Row(c.PID, c.UID, c.Command, strings.Join(names[true], ", "), strings.Join(names[false], ", "))
	}
	return t
}

// Events come one at a time, so their columns have fixed widths.
const eventFormat = "%-23s  %-17s  %-9s  %s\n"

// EventHeading stands above the rows of [Event].
var EventHeading = fmt.Sprintf(eventFormat, "TIME", "EVENT", "ADDR", "DETAIL")

// Event shows an event as one row.
func Event(e inspect.Event) string {
	var details []string
	if e.Stream != "" {
		details = append(details, "stream "+e.Stream)
	}
	if e.Term != 0 || e.Role != 0 {
		details = append(details, fmt.Sprintf("%v in term %d", e.Role, e.Term))
	}
	if e.Reason != "" {
		details = append(details, e.Reason)
	}
	return fmt.Sprintf(eventFormat, e.Time.Local().Format("2006-01-02 15:04:05.000"), Text(string(e.Kind)),
		cmp.Or(fmt.Sprint(orBlank(e.Addr)), "-"), cmp.Or(Text(strings.Join(details, ": ")), "-"))
}
