package wire

import (
	"encoding/binary"
	"errors"
)

// Constants of the frame layout.
const (
	DefaultEtherType = 0x88B5 // IEEE 802 local experimental
	Version          = 1

	HeaderSize     = 24
	DataHeaderSize = HeaderSize + 8
	TagSize        = 16
	DataOverhead   = DataHeaderSize + TagSize // an MTU less this is a data frame's payload

	// MinMTU leaves room for any one control record.
	MinMTU = 576
	MaxMTU = 9000

	vlanEtherType = 0x8100
)

// Why a frame cannot be read.
var (
	ErrTruncated = errors.New("truncated frame")
	ErrVersion   = errors.New("unknown version")
	ErrMalformed = errors.New("malformed frame")
	ErrForged    = errors.New("frame fails authentication")
)

// A Kind says what follows the [Header].
type Kind uint8

// The kinds of frame. The XDP program knows the last two by value.
const (
	KindData     Kind = 1 + iota // a Data header and encrypted messages
	KindDatagram                 // a Datagram header and encrypted messages
	KindControl                  // the receiver's tag and records, authenticated
	KindHello                    // a Hello, authenticated
	KindProbe                    // nothing; not authenticated
	KindEcho                     // a probe, sent back by the kernel
)

func (k Kind) String() string {
	return enumName([]string{"", "data", "datagram", "control", "hello", "probe", "echo"}, k)
}

// A Lane is the first part of a nonce. Each stream has its own for the life of
// an incarnation. Frames outside any stream share [ControlLane] and a counter.
type Lane uint32

// ControlLane is the lane of hellos, control frames and datagrams.
const ControlLane Lane = 0

// A Seq numbers the frames of a lane. It starts anywhere and wraps, so compare
// with [Seq.Before], never with <.
type Seq uint64

// Before reports whether s is earlier than other.
func (s Seq) Before(other Seq) bool { return int64(s-other) < 0 }

// Max returns the later of s and other.
func (s Seq) Max(other Seq) Seq {
	if s.Before(other) {
		return other
	}
	return s
}

// Min returns the earlier of s and other.
func (s Seq) Min(other Seq) Seq { return s + other - s.Max(other) }

// Within reports whether s is in the closed range from first to last.
func (s Seq) Within(first, last Seq) bool { return s-first <= last-first }

// An Ethernet is the link-layer framing that a chassis uses.
type Ethernet struct {
	EtherType uint16
	VLAN      uint16 // zero for untagged frames
}

// Size returns the length of the header that Put writes.
func (e Ethernet) Size() int {
	if e.VLAN != 0 {
		return 18
	}
	return 14
}

// Put writes the Ethernet header at the start of frame.
func (e Ethernet) Put(frame []byte, destination, source MAC) {
	*(*MAC)(frame), *(*MAC)(frame[6:]) = destination, source
	if e.VLAN != 0 {
		binary.BigEndian.PutUint32(frame[12:], vlanEtherType<<16|uint32(e.VLAN))
	}
	binary.BigEndian.PutUint16(frame[e.Size()-2:], e.EtherType)
}

// StripEthernet returns a frame's source and what follows its Ethernet header.
// It accepts both forms, since a NIC may have removed the VLAN tag.
func StripEthernet(frame []byte) (source MAC, body []byte, err error) {
	if len(frame) < 18 {
		return MAC{}, nil, ErrTruncated
	}
	if binary.BigEndian.Uint16(frame[12:]) == vlanEtherType {
		return MAC(frame[6:]), frame[18:], nil
	}
	return MAC(frame[6:]), frame[14:], nil
}

// A Header follows the EtherType in every frame. Lane and Seq are the nonce.
//
// Probes and echoes are not sealed. Their Seal is the token of the incarnation
// probed, or zero for any, and their Lane is its address.
type Header struct {
	Kind   Kind
	Length uint16 // from the header's first byte to the tag's last, without padding
	Source Addr
	Seal   uint32 // the ID of the Seal that opens the frame
	Lane   Lane
	Seq    Seq
}

// Put writes the header at the start of body.
func (h *Header) Put(body []byte) {
	_ = body[HeaderSize-1]
	body[0], body[1] = Version, byte(h.Kind)
	binary.BigEndian.PutUint16(body[2:], h.Length)
	binary.BigEndian.PutUint32(body[4:], uint32(h.Source))
	binary.BigEndian.PutUint32(body[8:], h.Seal)
	binary.BigEndian.PutUint32(body[12:], uint32(h.Lane))
	binary.BigEndian.PutUint64(body[16:], uint64(h.Seq))
}

// Parse reads the header, and returns body without its padding. What it
// returns is long enough for the fixed parts of its kind.
func (h *Header) Parse(body []byte) ([]byte, error) {
	if len(body) < HeaderSize {
		return nil, ErrTruncated
	}
	if body[0] != Version {
		return nil, ErrVersion
	}
	*h = Header{
		Kind:   Kind(body[1]),
		Length: binary.BigEndian.Uint16(body[2:]),
		Source: Addr(binary.BigEndian.Uint32(body[4:])),
		Seal:   binary.BigEndian.Uint32(body[8:]),
		Lane:   Lane(binary.BigEndian.Uint32(body[12:])),
		Seq:    Seq(binary.BigEndian.Uint64(body[16:])),
	}
	switch {
	case int(h.Length) > len(body):
		return nil, ErrTruncated
	case h.Kind < KindData || h.Kind > KindEcho || h.Length < shortest[h.Kind] || !h.Source.IsProcessor():
		return nil, ErrMalformed
	}
	return body[:h.Length], nil
}

var shortest = [...]uint16{
	KindData:     DataOverhead,
	KindDatagram: HeaderSize + TagSize,
	KindControl:  ControlHeaderSize + TagSize,
	KindHello:    HeaderSize + TagSize,
	KindProbe:    HeaderSize,
	KindEcho:     HeaderSize,
}

// A Priority ranks messages and streams. The higher goes first.
type Priority uint8

// MaxPriority is the highest priority.
const MaxPriority Priority = 3

// An Authority is the role and term under which a frame was sealed.
type Authority struct {
	Active bool
	Term   uint32 // the counter
}

func (a *Authority) fields(c *codec) {
	c.flag(&a.Active)
	number(c, &a.Term)
}

// A Data header follows the [Header] of a stream's frame. It holds only what
// never changes, because a frame is sealed once and may be sent many times.
type Data struct {
	Authority
	// Lead is how many of the payload's first bytes belong to a message that
	// began in an earlier frame.
	Lead     uint16
	Priority Priority
	// Request is set if the frame's message wants a reply.
	Request bool
	// AckNow is set when the sender's window will soon need an ACK.
	AckNow bool
	// Keep tells a group's members which frames to keep for each other, in case
	// the sender dies. See [Data.Stable].
	Keep uint8
	// Spare is the three bits that mean nothing yet. They are kept, since the
	// frame of a later release must be relayed just as it was sealed.
	Spare uint8
}

// keepUnit is how many frames each step of Keep stands for.
const keepUnit = 8

// KeepFrom returns the Keep that has members keep the frames from stable on, in
// the frame numbered seq. It may have them keep a few more.
func KeepFrom(stable, seq Seq) uint8 { return uint8(min(1+(seq-stable+keepUnit-1)/keepUnit, 255)) }

// Stable returns a number before which every member had all frames when the
// frame numbered seq was sealed. A Keep of zero, which says that there is only
// one member, counts that frame too.
func (d *Data) Stable(seq Seq) Seq {
	if d.Keep == 0 {
		return seq + 1
	}
	return seq - Seq(d.Keep-1)*keepUnit
}

// The last byte of a Data header holds these above the priority.
const (
	flagActive = 4 << iota
	flagAckNow
	flagRequest

	spareShift = 5
)

func flagIf(set bool, flag byte) byte {
	if set {
		return flag
	}
	return 0
}

// Put writes d into its place in body.
func (d *Data) Put(body []byte) {
	b := body[HeaderSize:DataHeaderSize]
	binary.BigEndian.PutUint32(b, d.Term)
	binary.BigEndian.PutUint16(b[4:], d.Lead)
	b[6] = d.Keep
	b[7] = d.Spare<<spareShift | byte(d.Priority) | flagIf(d.Active, flagActive) | flagIf(d.AckNow, flagAckNow) | flagIf(d.Request, flagRequest)
}

// ParseData reads the Data header of a body that [Header.Parse] returned.
func ParseData(body []byte) Data {
	b := body[HeaderSize:DataHeaderSize]
	return Data{
		Authority: Authority{Active: b[7]&flagActive != 0, Term: binary.BigEndian.Uint32(b)},
		Lead:      binary.BigEndian.Uint16(b[4:]),
		Keep:      b[6],
		Priority:  Priority(b[7]) & MaxPriority,
		Request:   b[7]&flagRequest != 0,
		AckNow:    b[7]&flagAckNow != 0,
		Spare:     b[7] >> spareShift,
	}
}

// A Datagram header follows the [Header] of a frame of datagrams.
type Datagram struct {
	To Tag
	Authority
	Target  Addr   // the processor or the role that it is for
	First   uint64 // the id of its first message
	Service string
}

func (d *Datagram) fields(c *codec) {
	number(c, &d.To)
	d.Authority.fields(c)
	number(c, &d.Target)
	number(c, &d.First)
	c.text(&d.Service)
}

// DatagramOverhead returns what an MTU loses to a datagram frame's framing.
func DatagramOverhead(service string) int { return HeaderSize + 26 + len(service) + TagSize }

// Put writes d into its place in body, and returns where it ends.
func (d *Datagram) Put(body []byte) int {
	c := codec{bytes: body[:HeaderSize], writing: true}
	d.fields(&c)
	return len(c.bytes)
}

// Parse reads the Datagram header of a body that [Header.Parse] returned, and
// returns where it ends.
func (d *Datagram) Parse(body []byte) (int, error) {
	c := codec{bytes: body[HeaderSize : len(body)-TagSize]}
	d.fields(&c)
	return len(body) - TagSize - len(c.bytes), c.err
}
