package soak

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/midplane-net/midplane"
)

type kind string

const (
	consumed    kind = "consumed"
	missed      kind = "gap"     // from First to ID
	flushed     kind = "flushed" // from First to ID, except for Short
	answered    kind = "answered"
	unanswered  kind = "unanswered"
	undelivered kind = "undelivered"
	switched    kind = "switchover"
	finished    kind = "finished"
)

// An entry is a line of the journal. Receivers know a stream by Stream and its
// sender by Token; a message that has both ties them together.
type entry struct {
	Kind          kind
	Who           midplane.Addr
	PID           int
	Flow          flow        `json:",omitempty"`
	Stream, Token uint64      `json:",omitempty"`
	First, ID     uint64      `json:",omitempty"`
	Repeat        bool        `json:",omitempty"`
	Why           string      `json:",omitempty"`
	Short         []shortfall `json:",omitempty"`
}

type shortfall struct {
	Addr        midplane.Addr `json:",omitzero"`
	First, Last uint64
}

// A fate is what has become of a message, as bits.
type fate uint8

const (
	seen fate = 1 << iota
	seenUnflagged
	inGap
	denied // its sender was told that it was not delivered
)

// An inbox is a stream at one destination: a member of a group, or whoever
// serves the address of a connection.
type inbox struct {
	stream uint64
	member midplane.Addr
}

// A reader is a stream in one process.
type reader struct {
	stream uint64
	pid    int
}

// A source is one flow from one processor.
type source struct {
	addr midplane.Addr
	flow flow
}

// A checker reads the journal, and finds broken promises.
type checker struct {
	all      []midplane.Addr
	streams  map[uint64]uint64 // by token
	fates    map[inbox][]fate  // by id
	position map[reader]uint64

	tally map[string]int
	// senders has who sent each token, and progress those that have got
	// something through since it was cleared.
	senders  map[uint64]midplane.Addr
	progress map[source]bool
}

func newChecker(all []midplane.Addr) *checker {
	return &checker{
		all: all, streams: map[uint64]uint64{}, fates: map[inbox][]fate{}, position: map[reader]uint64{},
		tally: map[string]int{}, senders: map[uint64]midplane.Addr{}, progress: map[source]bool{},
	}
}

func (c *checker) fate(f flow, stream uint64, at midplane.Addr, id uint64) *fate {
	in := inbox{stream: stream}
	if f == multicast {
		in.member = at
	}
	if missing := int(id) + 1 - len(c.fates[in]); missing > 0 {
		c.fates[in] = append(c.fates[in], make([]fate, missing)...)
	}
	return &c.fates[in][id]
}

func (c *checker) take(e entry) error {
	c.tally[string(e.Kind)]++
	if !e.Flow.streamed() {
		e.Stream = e.Token
	}
	switch e.Kind {
	case consumed:
		return c.consumed(e)
	case missed:
		c.missed(e)
	case flushed:
		return c.flushed(e)
	case answered:
		if *c.fate(e.Flow, e.Stream, 0, e.ID)&seen == 0 {
			return errors.New("a reply to a request that nobody had")
		}
		c.progress[source{e.Who, e.Flow}] = true
	case undelivered:
		fate := c.fate(e.Flow, e.Stream, 0, e.ID)
		if *fate |= denied; *fate&seen != 0 {
			return errors.New("a request that was delivered is said not to be")
		}
	default:
	}
	return nil
}

func (c *checker) missed(e entry) {
	if !e.Flow.streamed() {
		return
	}
	for id := e.First; id <= e.ID; id++ {
		*c.fate(e.Flow, e.Stream, e.Who, id) |= inGap
	}
}

func (c *checker) consumed(e entry) error {
	if e.Token != 0 {
		c.streams[e.Token] = e.Stream
	}
	r := reader{e.Stream, e.PID}
	before := c.position[r]
	c.position[r] = e.ID
	skips := e.Flow.streamed() && e.ID > 1 && *c.fate(e.Flow, e.Stream, e.Who, e.ID-1) == 0
	fate := c.fate(e.Flow, e.Stream, e.Who, e.ID)
	switch {
	case skips:
		return errors.New("the message before it is missing, and no gap was reported")
	case *fate&denied != 0:
		return errors.New("its sender was told that it was not delivered")
	case e.Repeat:
		c.tally["repeat"]++
	case e.ID <= before:
		return fmt.Errorf("it comes after message %d, with no flag", before)
	// An active that is cut off may be overtaken while it works through what it
	// has, so the flagged copy can come first.
	case *fate&seenUnflagged != 0:
		return errors.New("a repeat with no flag")
	default:
		*fate |= seenUnflagged
	}
	*fate |= seen
	if sender, known := c.senders[e.Token]; known {
		c.progress[source{sender, e.Flow}] = true
	}
	return nil
}

// flushed checks that what a flush did not name has been consumed.
func (c *checker) flushed(e entry) error {
	if e.Flow == datagrams {
		c.senders[e.Token] = e.Who
		return nil
	}
	if len(e.Short) > 0 {
		c.tally["reported loss"]++
	} else {
		c.progress[source{e.Who, e.Flow}] = true
	}
	receivers := []midplane.Addr{0}
	if e.Flow == multicast {
		receivers = c.all
	}
	stream, known := c.streams[e.Token]
	for _, to := range receivers {
		for id := e.First; id <= e.ID && to != e.Who; id++ {
			named := slices.ContainsFunc(e.Short, func(s shortfall) bool {
				return (to == 0 || s.Addr == 0 || s.Addr == to) && (s.Last == 0 || s.First <= id && id <= s.Last)
			})
			untraceable := !known && e.Flow.size(id) < headerSize
			if !named && !untraceable && *c.fate(e.Flow, stream, to, id)&seen == 0 {
				return fmt.Errorf("message %d of stream %d to %v is lost in silence", id, stream, to)
			}
		}
	}
	return nil
}

// stalled returns the sources that have made no progress.
func (c *checker) stalled() (stalled []string) {
	for _, addr := range c.all {
		for _, f := range flows {
			if !c.progress[source{addr, f}] {
				stalled = append(stalled, fmt.Sprint(f, " from ", addr))
			}
		}
	}
	return stalled
}

func TestTheCheckerCatchesEachBrokenPromise(t *testing.T) {
	all := addresses(3)
	got := func(f flow, who int, id uint64) entry {
		return entry{Kind: consumed, Flow: f, Who: all[who], PID: who, Stream: 7, Token: 9, ID: id}
	}
	flush := func(f flow, short ...shortfall) entry {
		return entry{Kind: flushed, Flow: f, Who: all[2], Token: 9, First: 1, ID: 1, Short: short}
	}
	denial := entry{Kind: undelivered, Flow: calls, Token: 9, ID: 1}
	for name, journal := range map[string][]entry{
		"a hole":                 {got(toPair, 0, 1), got(toPair, 1, 3)},
		"a repeat with no flag":  {got(toPair, 0, 1), got(toPair, 1, 1)},
		"datagrams out of order": {got(datagrams, 0, 2), got(datagrams, 0, 1)},
		"a lost tail":            {flush(toPair)},
		"a member left out":      {got(multicast, 0, 1), flush(multicast, shortfall{all[1], 1, 1}), flush(multicast)},
		"a reply from nowhere":   {{Kind: answered, Flow: calls, Token: 9, ID: 1}},
		"a false denial":         {got(calls, 0, 1), denial},
		"delivery after denial":  {denial, got(calls, 0, 1)},
	} {
		c := newChecker(all)
		for i, e := range journal {
			if err := c.take(e); (err != nil) != (i == len(journal)-1) {
				t.Errorf("%s: entry %d: got %v", name, i, err)
			}
		}
	}
}
