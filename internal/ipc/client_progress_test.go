package ipc

import (
	"slices"
	"testing"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

func TestWhatTheLossOfADaemonLeavesOwed(t *testing.T) {
	type items = []control.Envelope
	notice := func(form control.Form, first, end uint64, reason wire.Reason) control.Envelope {
		return control.Envelope{Stream: 1, From: self, Form: form, First: first, End: end, Count: 1, Reason: reason}
	}
	var (
		begin     = notice(control.Begin, 1, 1, 0)
		five      = control.Envelope{Stream: 1, From: self, First: 1, End: 6, Count: 5}
		closed    = notice(control.End, 6, 6, wire.ReasonClosed)
		silent    = notice(control.End, 6, 6, wire.ReasonSilent)
		doubt     = notice(control.Gap, 6, 6, wire.ReasonSilent)
		lastWord  = notice(control.Gap, 6, 9, wire.ReasonSilent)
		successor = control.Envelope{Stream: 2, From: self.Mate(), Form: control.Begin, First: 20, End: 20, Count: 1}
	)
	for name, c := range map[string]struct {
		read, unread items
		unconsumed   uint32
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
		p := progress{streams: map[uint64]*mark{}}
		for _, e := range c.read {
			p.note(&e)
		}
		p.lose(c.unconsumed, c.unread)
		var owed []uint64
		for _, gap := range p.settle(new(inbox)) {
			owed = append(owed, gap.First)
		}
		if !slices.Equal(owed, c.owed) || len(p.streams) > 0 {
			t.Errorf("%s: gaps begin at %v, want %v", name, owed, c.owed)
		}
	}
}
