package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/midplane-net/midplane/ctl/internal/view"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/wire"
)

// stalledAfter tells a stall from a receiver that is merely at work.
const stalledAfter = time.Second

// A stall is a stream that a card sends, and one member that keeps it from its end.
type stall struct {
	stream *inspect.Stream
	member inspect.Member
	// held is set if the stream's messages have long been waiting for the member.
	held bool
}

// stalls also has the members that a stream has not begun with, or has gone on without.
func (r *report) stalls() (stalls []stall) {
	for i := range r.streams {
		s := &r.streams[i]
		if !s.Outgoing {
			continue
		}
		culprit := -1
		if s.Blocked != "" && s.OldestAge >= stalledAfter && len(s.Members) > 0 {
			culprit = view.Culprit(*s)
		}
		for j, m := range s.Members {
			if j == culprit || s.Kind == inspect.Group && !m.Joined && (m.LostFirst != 0 || m.Awaited && s.Blocked != "") {
				stalls = append(stalls, stall{s, m, j == culprit})
			}
		}
	}
	return stalls
}

// onProcess reports whether the member's process is the cause, and not the way to it.
func (s stall) onProcess() bool {
	why := s.why()
	return s.member.PID != 0 && (strings.HasPrefix(why, "process ") || why == wire.ReasonStalled.String() || why == wire.ReasonLagging.String())
}

func (s stall) why() string {
	if !s.held {
		return s.member.Reason
	}
	return strings.TrimPrefix(s.stream.Blocked, s.member.Addr.String()+": ")
}

// checkStalls gives each chain one finding, however many of its links are among stalls.
func (e *exam) checkStalls(c chassis, stalls []stall) {
	if len(stalls) == 0 {
		e.ok("stall", "no stream is held up")
	}
	var chains [][]stall
	for _, s := range stalls {
		chains = append(chains, c.follow(s))
	}
	slices.SortStableFunc(chains, func(a, b []stall) int { return cmp.Compare(len(b), len(a)) })
	told := map[stall]bool{}
	for _, chain := range chains {
		if !told[chain[0]] {
			e.blameChain(c, chain)
		}
		for _, s := range chain {
			told[s] = true
		}
	}
}

// follow goes from a stall to one that its process is itself held up by, and so on.
func (c chassis) follow(s stall) []stall {
	for chain := []stall{s}; ; chain = append(chain, s) {
		var ok bool
		if s, ok = c.next(s); !ok || slices.Contains(chain, s) {
			return chain
		}
	}
}

// next returns the oldest stall of the process that s waits for.
func (c chassis) next(s stall) (oldest stall, ok bool) {
	if r := c[s.member.Addr]; r != nil && s.onProcess() {
		for _, other := range r.stalls() {
			waits := other.held || other.member.Awaited
			if waits && other.stream.PID == s.member.PID && (!ok || other.stream.OldestAge > oldest.stream.OldestAge) {
				oldest, ok = other, true
			}
		}
	}
	return oldest, ok
}

func (e *exam) blameChain(c chassis, chain []stall) {
	first, last := chain[0], chain[len(chain)-1]
	var links []string
	for _, s := range chain {
		how := "goes on without"
		if s.held {
			how = fmt.Sprintf("has waited %v for", s.stream.OldestAge.Round(100*time.Millisecond))
		} else if s.member.Awaited {
			how = "waits for"
		}
		links = append(links, fmt.Sprintf("%q %s %s", s.stream.Name, how, c.receiver(s)))
	}
	cure := "see Finding a stall, in the manual"
	if last.onProcess() {
		cure = fmt.Sprintf("see to %s, or on that card run midplanectl evict %d", c.receiver(last), last.member.PID)
	} else if !last.member.Joined {
		cure = fmt.Sprintf("bring up %v and its receiver of %q, or check the address and the name", last.member.Addr, last.stream.Name)
	}
	why := strings.Replace(last.why(), fmt.Sprint("process ", last.member.PID), "it", 1)
	if _, circle := c.next(last); circle {
		why = "they wait for each other"
	}
	verdict := Warning
	if first.held {
		verdict = Problem
	}
	e.add(verdict, "stall", cure, "from %v, %s: %s", first.stream.From, strings.Join(links, ", whose "), why)
}

// receiver names whoever a stall waits for, as exactly as that is known.
func (c chassis) receiver(s stall) string {
	m := s.member
	if !s.onProcess() {
		return m.Addr.String()
	}
	if r := c[m.Addr]; r != nil {
		for _, client := range r.clients {
			if client.PID == m.PID && client.Command != "" {
				return fmt.Sprintf("process %d (%s) on %v", m.PID, client.Command, m.Addr)
			}
		}
	}
	return fmt.Sprintf("process %d on %v", m.PID, m.Addr)
}
