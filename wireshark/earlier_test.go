package wireshark

import (
	"strings"
	"testing"

	"github.com/midplane-net/midplane/wire"
)

// shortened returns a hello and an ack that lack so many of their last bytes.
func shortened(hello, ack int) (frames [][]byte) {
	add := func(kind wire.Kind, put func(body []byte) int) {
		frame := make([]byte, 200)
		untagged.Put(frame, wire.ChassisMAC, wire.MAC{2})
		body := frame[untagged.Size():]
		wire.NewSeal(wire.InsecureKey, wire.Incarnation{}).Close(body, wire.Header{Kind: kind, Source: 0x01000201}, put(body), nil)
		frames = append(frames, frame)
	}
	add(wire.KindHello, func(body []byte) int {
		return (&wire.Hello{MTU: 1500, MACs: make([]wire.MAC, 1)}).Put(body) - hello
	})
	add(wire.KindControl, func(body []byte) int {
		end := len(new(wire.RecordWriter).Append(body[:wire.ControlHeaderSize], &wire.Ack{Received: 9}))
		body[wire.ControlHeaderSize+2] -= byte(ack) // the record's length
		return end - ack
	})
	return frames
}

func TestOnlyAddedFieldsMayBeAbsent(t *testing.T) {
	for _, c := range []struct{ hello, ack, malformed int }{{14, 5, 0}, {18, 6, 2}} {
		capture := writeCapture(t, shortened(c.hello, c.ack))
		for _, text := range []string{tshark(t, capture), run(t, "go", "run", "../ctl/midplanectl", "decode", capture)} {
			if strings.Count(text, "malformed") != c.malformed || strings.Contains(text, "received=9") != (c.malformed == 0) {
				t.Errorf("%+v is shown as:\n%s", c, text)
			}
		}
	}
}
