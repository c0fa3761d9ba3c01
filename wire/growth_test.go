package wire

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"testing"
)

func TestAnAckOfAnEarlierReleaseHasNothingUnread(t *testing.T) {
	current := new(RecordWriter).Append(nil, &Ack{Received: 7, Unread: true})
	earlier := resized(current, len(current)-recordHeaderSize-addedBytes[TypeAck])
	var unread []bool
	for record, err := range new(RecordReader).Records(controlFrame(slices.Concat(current, earlier, current))) {
		if err != nil || record.(*Ack).Received != 7 {
			t.Fatalf("got %+v and %v", record, err)
		}
		unread = append(unread, record.(*Ack).Unread)
	}
	if want := []bool{true, false, true}; !slices.Equal(unread, want) {
		t.Errorf("got %v, want %v", unread, want)
	}
}

func TestAHelloOfAnEarlierReleaseHasNoAbilities(t *testing.T) {
	shortBy := func(n int) []byte {
		return sealed(sampleSeal, KindHello, func(body []byte) int { return sampleHello.Put(body) - n }, nil)
	}
	got, want := Hello{Abilities: 1}, sampleHello
	const added = 8 + 4 + 4 + 9
	want.Abilities, want.Names, want.Release, want.Keys = 0, 0, "", nil
	if err := got.Parse(shortBy(added)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v and %v", got, err)
	}
	for _, n := range []int{1, added - 1, added + 1, added + 4} {
		if err := got.Parse(shortBy(n)); !errors.Is(err, ErrMalformed) {
			t.Errorf("a hello that is %d bytes short gives %v", n, err)
		}
	}
}

func TestADataHeaderKeepsEveryBit(t *testing.T) {
	for bit := 8 * HeaderSize; bit < 8*DataHeaderSize; bit++ {
		var came, relayed [DataHeaderSize]byte
		came[bit/8] = 1 << (bit % 8)
		data := ParseData(came[:])
		if data.Put(relayed[:]); !bytes.Equal(relayed[:], came[:]) {
			t.Errorf("%x is written again as %x", came, relayed)
		}
	}
}

func TestStuckAndTurnHoldAcrossTheWrap(t *testing.T) {
	const last = ^Seq(0)
	for _, c := range []struct {
		frame, beyond Seq
		want          bool
	}{{4, 5, true}, {5, 5, false}, {6, 5, false}, {last, 0, true}, {0, last, false}} {
		ack, poll := Ack{Limit: c.frame, Received: c.beyond}, Poll{Next: c.frame, Stable: c.beyond}
		if ack.Stuck() != c.want || poll.GrantsTurn() != c.want {
			t.Errorf("%+v: stuck is %t, and the turn %t", c, ack.Stuck(), poll.GrantsTurn())
		}
	}
}
