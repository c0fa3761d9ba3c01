package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/midplane-net/midplane/wire"
)

// A Frame is what anyone on the network can read of a frame.
type Frame struct {
	wire.Header
	At      time.Duration
	To      wire.Addr // zero for a multicast
	Bytes   []byte
	Data    wire.Data
	Hello   wire.Hello
	Records []wire.Record
}

// mac returns the MAC of a card on a plane. It holds the card's address.
func mac(addr wire.Addr, plane int) wire.MAC {
	return wire.MAC{0x06, byte(plane), byte(addr >> 24), byte(addr >> 16), byte(addr >> 8), byte(addr)}
}

// parse reads the header of a frame that an engine made, and returns its body.
func parse(h *wire.Header, frame []byte) []byte {
	_, body, err := wire.StripEthernet(frame)
	if err == nil {
		body, err = h.Parse(body)
	}
	must(err)
	return body
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

// Decode reads a copy of a frame that an engine sent at that time.
func Decode(frame []byte, at time.Duration) *Frame {
	f := &Frame{At: at, Bytes: slices.Clone(frame)}
	if frame[0]&1 == 0 {
		f.To = wire.Addr(frame[2])<<24 | wire.Addr(frame[3])<<16 | wire.Addr(frame[4])<<8 | wire.Addr(frame[5])
	}
	switch body := parse(&f.Header, f.Bytes); f.Kind {
	case wire.KindData:
		f.Data = wire.ParseData(body)
	case wire.KindHello:
		must(f.Hello.Parse(body))
	case wire.KindControl:
		var reader wire.RecordReader
		for record, err := range reader.Records(body) {
			must(err)
			f.Records = append(f.Records, record)
			reader = wire.RecordReader{} // or it would reuse the record
		}
	default:
	}
	return f
}

func (f *Frame) String() string {
	var b strings.Builder
	to := "many"
	if f.To != 0 {
		to = f.To.String()
	}
	fmt.Fprintf(&b, "%v > %s %v", f.Source, to, f.Kind)
	switch f.Kind {
	case wire.KindData:
		fmt.Fprintf(&b, " lane %d frame %d, %d bytes %+v", f.Lane, f.Seq, f.Length, f.Data)
	case wire.KindHello:
		fmt.Fprintf(&b, " challenge %x answer %x %+v", f.Hello.Challenge, f.Hello.Answer, f.Hello.Status)
	default:
		for _, record := range f.Records {
			fmt.Fprintf(&b, " %v%+v", record.Type(), record)
		}
	}
	return b.String()
}
