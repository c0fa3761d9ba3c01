package trace

import (
	"errors"
	"fmt"
	"strings"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/midplane-net/midplane/ctl/internal/view"
	"github.com/midplane-net/midplane/wire"
	"github.com/midplane-net/midplane/wire/layer"
)

// shownBytes is how much of a message is shown by default.
const shownBytes = 64

// A Decoder shows frames as text, once SetKeys has been called.
type Decoder struct {
	// Full shows every byte of each message.
	Full bool
	// Probes shows liveness probes and their echoes, which come by the hundred
	// each second.
	Probes bool

	keyring *layer.Keyring
	hasKeys bool
}

// SetKeys readies the decoder to open what those keys sealed, and what a chassis
// sent with no key.
func (d *Decoder) SetKeys(keys []wire.Key) {
	d.keyring, d.hasKeys = layer.NewKeyring(append(keys, wire.InsecureKey)...), len(keys) > 0
}

// Learn takes note of a hello, so that its sender's earlier frames open too.
func (d *Decoder) Learn(p Packet) {
	if f, ok := gopacket.NewPacket(p.Data, p.Link, gopacket.NoCopy).Layer(layer.Type).(*layer.Frame); ok && f.Kind == wire.KindHello {
		_, _ = d.keyring.Open(f) // Describe will say why not
	}
}

// Describe returns a line for the frame, and one for each of its records or
// messages. It returns nothing for a packet of another protocol.
func (d *Decoder) Describe(p Packet) string {
	packet := gopacket.NewPacket(p.Data, p.Link, gopacket.NoCopy)
	heading := view.Text(strings.TrimSpace(p.Time.Local().Format("15:04:05.000000") + " " + p.Where))
	if tag, ok := packet.Layer(layers.LayerTypeDot1Q).(*layers.Dot1Q); ok {
		heading += fmt.Sprint(" vlan ", tag.VLANIdentifier)
	}
	f, ok := packet.Layer(layer.Type).(*layer.Frame)
	if !ok {
		if failure := packet.ErrorLayer(); failure != nil && isOurs(failure.Error()) {
			return fmt.Sprintf("%s  %v, %d bytes\n", heading, failure.Error(), len(p.Data))
		}
		return ""
	}
	if !f.Sealed() && !d.Probes {
		return ""
	}
	var b strings.Builder
	fmt.Fprintf(&b, "%s  %v", heading, f.Source)
	if ethernet, ok := packet.LinkLayer().(*layers.Ethernet); ok {
		fmt.Fprintf(&b, " > %v", ethernet.DstMAC)
	}
	fmt.Fprintf(&b, "  %v %s, %d bytes", f.Kind, summary(f), f.Length)
	payload, err := d.keyring.Open(f)
	if err != nil && f.Sealed() && d.hasKeys {
		fmt.Fprintf(&b, " [%v]", err)
	}
	b.WriteByte('\n')
	for record, err := range f.Records() {
		if err != nil {
			fmt.Fprintf(&b, "    %v\n", err)
			break
		}
		fmt.Fprintf(&b, "    %v %s\n", record.Type(), fields(record))
	}
	d.messages(&b, payload, int(f.Data.Lead))
	return b.String()
}

func isOurs(err error) bool {
	return errors.Is(err, wire.ErrTruncated) || errors.Is(err, wire.ErrVersion) || errors.Is(err, wire.ErrMalformed)
}

func summary(f *layer.Frame) string {
	switch f.Kind {
	case wire.KindData:
		return strings.TrimSpace(fmt.Sprintf("lane=%d seq=%d %s", f.Lane, f.Seq, fields(&f.Data)))
	case wire.KindDatagram:
		return fields(&f.Datagram)
	case wire.KindHello:
		return fields(&f.Hello)
	case wire.KindControl:
		return fmt.Sprintf("to=%016x", uint64(f.Receiver))
	default:
		return fmt.Sprintf("of=%v seq=%d", wire.Addr(f.Lane), f.Seq)
	}
}

// messages shows a payload, whose first lead bytes go on with an earlier message.
func (d *Decoder) messages(b *strings.Builder, payload []byte, lead int) {
	if lead = min(lead, len(payload)); lead > 0 {
		fmt.Fprintf(b, "    %d more bytes: %s\n", lead, d.quote(payload[:lead]))
	}
	for rest := payload[lead:]; len(rest) > 0; {
		length, prefix := wire.ParsePrefix(rest)
		if prefix == 0 {
			fmt.Fprintf(b, "    %d stray bytes\n", len(rest))
			return
		}
		end := min(prefix+length, len(rest))
		if here := end - prefix; here < length {
			fmt.Fprintf(b, "    message, first %d of %d bytes: %s\n", here, length, d.quote(rest[prefix:end]))
		} else {
			fmt.Fprintf(b, "    message, %d bytes: %s\n", length, d.quote(rest[prefix:end]))
		}
		rest = rest[end:]
	}
}

func (d *Decoder) quote(data []byte) string {
	if len(data) > shownBytes && !d.Full {
		return fmt.Sprintf("%q...", data[:shownBytes])
	}
	return fmt.Sprintf("%q", data)
}
