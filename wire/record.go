package wire

import (
	"encoding/binary"
	"iter"
)

// A control frame's body is the header, the receiver's [Tag], and records. A
// record is a type, a two-byte length and fields. Readers skip unknown types
// and surplus fields, and take added fields that are absent for zero, so that
// cards can be upgraded one at a time.
const (
	ControlHeaderSize = HeaderSize + 8
	recordHeaderSize  = 3
)

// PutReceiver writes the receiver's tag into a control frame's body.
func PutReceiver(body []byte, to Tag) { binary.BigEndian.PutUint64(body[HeaderSize:], uint64(to)) }

// Receiver reads the receiver's tag from a control frame's body.
func Receiver(body []byte) Tag { return Tag(binary.BigEndian.Uint64(body[HeaderSize:])) }

// A RecordType is a record's first byte.
type RecordType uint8

// The types of record.
const (
	TypeSignal RecordType = 1 + iota
	TypeHandover
	TypeJoin
	TypeAck
	TypeNak
	TypePoll
	TypeLeave
	TypeEnd
	TypeInvite
	TypeTail
	TypeHistory
	TypeHoldings
	TypeFetch
	TypeNames
	TypeNamesAck
	recordTypes
)

func (t RecordType) String() string {
	return enumName([]string{"", "signal", "handover", "join", "ack", "nak", "poll", "leave", "end", "invite", "tail", "history", "holdings", "fetch", "names", "names-ack"}, t)
}

// Commutes reports whether records of this type may overtake each other. They
// report on a session, where all others begin, end or change something.
func (t RecordType) Commutes() bool { return t == TypeAck || t == TypeNak || t == TypePoll }

// A Record is one item of a control frame.
type Record interface {
	Type() RecordType
	fields(*codec)
}

func (*Signal) Type() RecordType   { return TypeSignal }
func (*Handover) Type() RecordType { return TypeHandover }
func (*Join) Type() RecordType     { return TypeJoin }
func (*Ack) Type() RecordType      { return TypeAck }
func (*Nak) Type() RecordType      { return TypeNak }
func (*Poll) Type() RecordType     { return TypePoll }
func (*Leave) Type() RecordType    { return TypeLeave }
func (*End) Type() RecordType      { return TypeEnd }
func (*Invite) Type() RecordType   { return TypeInvite }
func (*Tail) Type() RecordType     { return TypeTail }
func (*History) Type() RecordType  { return TypeHistory }
func (*Holdings) Type() RecordType { return TypeHoldings }
func (*Fetch) Type() RecordType    { return TypeFetch }
func (*Names) Type() RecordType    { return TypeNames }
func (*NamesAck) Type() RecordType { return TypeNamesAck }

var newRecord = [recordTypes]func() Record{
	TypeSignal:   func() Record { return new(Signal) },
	TypeHandover: func() Record { return new(Handover) },
	TypeJoin:     func() Record { return new(Join) },
	TypeAck:      func() Record { return new(Ack) },
	TypeNak:      func() Record { return new(Nak) },
	TypePoll:     func() Record { return new(Poll) },
	TypeLeave:    func() Record { return new(Leave) },
	TypeEnd:      func() Record { return new(End) },
	TypeInvite:   func() Record { return new(Invite) },
	TypeTail:     func() Record { return new(Tail) },
	TypeHistory:  func() Record { return new(History) },
	TypeHoldings: func() Record { return new(Holdings) },
	TypeFetch:    func() Record { return new(Fetch) },
	TypeNames:    func() Record { return new(Names) },
	TypeNamesAck: func() Record { return new(NamesAck) },
}

// A RecordWriter writes records without allocating. Its zero value is ready.
type RecordWriter struct{ codec codec }

// Append appends r to b.
func (w *RecordWriter) Append(b []byte, r Record) []byte {
	start := len(b)
	w.codec = codec{bytes: append(b, byte(r.Type()), 0, 0), writing: true}
	r.fields(&w.codec)
	b = w.codec.bytes
	binary.BigEndian.PutUint16(b[start+1:], uint16(len(b)-start-recordHeaderSize))
	return b
}

// A RecordReader reads records without allocating. Its zero value is ready.
type RecordReader struct {
	codec   codec
	records [recordTypes]Record
}

// Records yields the known records in a control frame's body. Each is valid
// only until the next. An error is the last item.
func (r *RecordReader) Records(body []byte) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		rest := body[ControlHeaderSize : len(body)-TagSize]
		for len(rest) > 0 {
			var record Record
			var err error
			if record, rest, err = r.next(rest); (record != nil || err != nil) && !yield(record, err) {
				return
			}
		}
	}
}

func (r *RecordReader) next(b []byte) (record Record, rest []byte, err error) {
	if len(b) < recordHeaderSize {
		return nil, nil, ErrMalformed
	}
	t, end := RecordType(b[0]), recordHeaderSize+int(binary.BigEndian.Uint16(b[1:]))
	if end > len(b) {
		return nil, nil, ErrMalformed
	}
	if t == 0 || t >= recordTypes {
		return nil, b[end:], nil
	}
	if r.records[t] == nil {
		r.records[t] = newRecord[t]()
	}
	r.codec = codec{bytes: b[recordHeaderSize:end]}
	if r.records[t].fields(&r.codec); r.codec.err != nil {
		return nil, nil, r.codec.err
	}
	return r.records[t], b[end:], nil
}
