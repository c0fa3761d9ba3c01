package handle

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

const self wire.Addr = 0x01000101

type items = []control.Envelope

// A reader is an application that outlives its daemons.
type reader struct {
	Consumer
	marks *Bookmarks
	now   time.Duration
	inbox items
}

func newReader(spec control.ReceiverSpec, inbox items) *reader {
	r := &reader{now: time.Second}
	r.marks = NewBookmarks(spec, func() time.Duration { return r.now })
	r.marks.Tolerance = time.Second
	r.renew(inbox)
	return r
}

// renew goes on to the next daemon, which has that to deliver.
func (r *reader) renew(inbox items) {
	cursors := new(ring.Cursors)
	r.marks.Read(r, cursors, r.Position(), r.inbox)
	r.Consumer, r.inbox = NewConsumer(cursors, r.marks, r.marks.now), inbox
}

// Pop gives each message its id for its one byte.
func (r *reader) Pop(d *control.Delivery) bool {
	if len(r.inbox) == 0 {
		return false
	}
	*d, r.inbox = control.Delivery{Envelope: r.inbox[0]}, r.inbox[1:]
	for id := d.First; id < d.End && d.Form == control.Packed; id++ {
		d.Data = append(d.Data, 0, 1, byte(id))
	}
	return true
}

// read takes all that there is, and consumes all but the last few.
func (r *reader) read(leave int) (seen []string) {
	var positions []uint32
	for r.Ready() {
		data, id, _ := r.Peek()
		switch r.Take(len(data)); {
		case r.Form == control.Gap:
			seen = append(seen, fmt.Sprintf("gap %d-%d", r.First, r.End))
		case r.Form == control.End:
			seen = append(seen, "end")
		case id < r.Repeats:
			seen = append(seen, fmt.Sprint(data[0], " again"))
		default:
			seen = append(seen, fmt.Sprint(data[0]))
		}
		positions = append(positions, r.Position())
	}
	if len(positions) > leave {
		r.Consume(positions[len(positions)-1-leave])
	}
	return seen
}

func notice(form control.Form, first, end uint64, reason wire.Reason) control.Envelope {
	return control.Envelope{Stream: 1, From: self, Form: form, First: first, End: end, Count: 1, Reason: reason}
}

func messages(first, end uint64) control.Envelope {
	return control.Envelope{Stream: 1, From: self, First: first, End: end, Count: uint32(end - first)}
}

func TestWhatTheNextDaemonBringsTwiceIsHidden(t *testing.T) {
	group, begin := control.ReceiverSpec{Group: true}, notice(control.Begin, 1, 1, 0)
	for name, c := range map[string]struct {
		spec  control.ReceiverSpec
		leave int
		next  items
		want  string
	}{
		"all consumed":    {group, 0, items{notice(control.Gap, 1, 3, 0), begin, messages(3, 5), messages(5, 8)}, "[6 7]"},
		"two in hand":     {group, 2, items{notice(control.Gap, 1, 3, 0), begin, messages(3, 8)}, "[4 again 5 again 6 7]"},
		"back too late":   {group, 0, items{notice(control.Gap, 1, 9, 0), begin, messages(9, 10)}, "[gap 6-9 9]"},
		"eager":           {control.ReceiverSpec{Group: true, Eager: true}, 0, items{notice(control.Gap, 1, 3, 0), messages(3, 7)}, "[gap 6-6 6]"},
		"service":         {control.ReceiverSpec{}, 1, items{begin, messages(2, 7)}, "[5 6]"},
		"ended meanwhile": {control.ReceiverSpec{Group: true, Ends: true}, 0, items{notice(control.End, 8, 8, wire.ReasonClosed)}, "[gap 6-8 end]"},
		"never back":      {control.ReceiverSpec{Group: true, Ends: true}, 0, nil, "[gap 6-6 end]"},
	} {
		r := newReader(c.spec, items{begin, messages(1, 6)})
		r.read(c.leave)
		r.renew(c.next)
		r.now += time.Second
		if got := fmt.Sprint(r.read(0)); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestAConnectionThatHasMovedIsRememberedUntilTheDaemonForgetsIt(t *testing.T) {
	spec, moved := control.ReceiverSpec{Ends: true}, notice(control.End, 4, 4, wire.ReasonWrongRole)
	for want, then := range map[string]items{"[4]": nil, "[2 3 4]": {notice(control.End, 4, 4, wire.ReasonNone)}} {
		r := newReader(spec, append(items{messages(1, 4), moved}, then...))
		if got := fmt.Sprint(r.read(0)); got != "[1 2 3 end]" {
			t.Errorf("at first, got %s", got)
		}
		r.renew(items{messages(2, 5)})
		if got := fmt.Sprint(r.read(0)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestWhatWasRevokedIsNotTakenForConsumed(t *testing.T) {
	forRole := messages(1, 4)
	forRole.Target = self.Standby()
	r := newReader(control.ReceiverSpec{}, items{forRole})
	r.Ready()
	r.Take(1)
	r.Consume(r.Position())
	r.cursors.Revoke()
	if r.Ready() {
		t.Fatal("a revoked message is ready")
	}
	r.renew(items{forRole})
	if got := fmt.Sprint(r.read(0)); got != "[2 3]" {
		t.Errorf("got %s", got)
	}
}

func TestWhatTheLossOfADaemonLeavesOwed(t *testing.T) {
	var (
		begin     = notice(control.Begin, 1, 1, 0)
		five      = messages(1, 6)
		closed    = notice(control.End, 6, 6, wire.ReasonClosed)
		silent    = notice(control.End, 6, 6, wire.ReasonSilent)
		doubt     = notice(control.Gap, 6, 6, wire.ReasonSilent)
		lastWord  = notice(control.Gap, 6, 9, wire.ReasonSilent)
		successor = control.Envelope{Stream: 2, From: self.Mate(), Form: control.Begin, First: 20, End: 20, Count: 1}
	)
	for name, c := range map[string]struct {
		read, unread items
		unconsumed   int
		owed         []uint64 // the first id of each gap
	}{
		"joined":                   {read: items{begin}, owed: []uint64{1}},
		"joined unawares":          {unread: items{begin}, owed: []uint64{1}},
		"caught up":                {read: items{begin, five}, owed: []uint64{6}},
		"amid a delivery":          {read: items{begin, five}, unconsumed: 2, unread: items{closed}, owed: []uint64{4}},
		"ended":                    {read: items{begin, five, closed}},
		"ended unawares":           {read: items{begin, five}, unread: items{closed}},
		"ended unread":             {unread: items{begin, five, closed}, owed: []uint64{1}},
		"going on after a gap":     {read: items{begin, five, lastWord}, owed: []uint64{9}},
		"in doubt":                 {read: items{begin, five, silent}, owed: []uint64{6}},
		"told of the doubt":        {read: items{begin, five, silent, doubt}},
		"about to be told":         {read: items{begin, five, silent, doubt}, unconsumed: 1, owed: []uint64{6}},
		"told the end":             {read: items{begin, five, silent, doubt, lastWord}},
		"succeeded with no doubts": {read: items{begin, five, silent, successor}, owed: []uint64{20}},
	} {
		r := newReader(control.ReceiverSpec{Group: true}, c.read)
		r.read(c.unconsumed)
		r.inbox = c.unread
		if r.renew(nil); r.Ready() {
			t.Errorf("%s: the streams have no time to come back", name)
		}
		var owed []uint64
		for r.now += time.Second; r.Ready(); r.Take(0) {
			owed = append(owed, r.First)
		}
		r.now += control.Linger * time.Second
		if r.Ready(); !slices.Equal(owed, c.owed) || len(r.marks.streams) > 0 {
			t.Errorf("%s: gaps begin at %v, want %v; %d streams are remembered", name, owed, c.owed, len(r.marks.streams))
		}
	}
}
