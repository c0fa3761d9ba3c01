package wire

import (
	"encoding/binary"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
)

var sampleSession = Session{Lane: 5, Epoch: 2}

const sessionLayout = " 00000005 00000002 "

var sampleRecords = []struct {
	record Record
	layout string
}{
	{
		&Signal{Kind: SignalRefuse, ID: 0x11, Status: sampleStatus, Accepted: 0x0301, HolderLive: true, Reason: "no"},
		"01 002f  11 0000000000000011" + statusLayout + "0000000000000301 01 02 6e6f",
	},
	{
		&Handover{ID: 0x11, Ready: true, Status: sampleStatus, Page: 1, Pages: 2, Marks: []Mark{{Sender: 0xaa, Lane: 5, Epoch: 2, Consumed: 8, Seen: 9}}},
		"02 0048  0000000000000011 01" + statusLayout + "0001 0002 01 00000000000000aa 00000005 00000002 0000000000000008 0000000000000009",
	},
	{
		&Join{
			Session: sampleSession, Name: "fib", Target: 0x01000203, Group: 9, Active: true, Term: 7, Status: sampleStatus,
			TargetTerm: 0x0301, Frame: 0xf0, FrameFirst: 0x21, Start: 0x22, Lost: 0x20, Sent: 0x23, Prior: 1,
			Ack: AckConditions{Messages: 0x2000, Micros: 0x3e8, Priority: 2}, AckVersion: 1, StallMillis: 0x2710,
			Stable: 0xe0, Recall: true, Follows: 0xb1, Resumed: 0x11, Snapshots: 0xc1,
			Origin: Origin{0xaa, 4}, Instance: 0x31, Subscribers: 2,
		},
		"03 00a5" + sessionLayout + "03 666962 01000203 0009 01 00000007" + statusLayout + `0000000000000301
		00000000000000f0 0000000000000021 0000000000000022 0000000000000020 0000000000000023 00000001 00002000 000003e8 02 01 00002710
		00000000000000e0 01 00000000000000b1 0000000000000011 00000000000000c1 00000000000000aa 00000004 00000031 02`,
	},
	{
		&Ack{Session: sampleSession, Version: 1, Received: 0xf0, Limit: 0xff, Consumed: 0x21, Abandoned: Span{3, 4}, Keeping: true, Slowest: 0x99, Ranges: []Range{{0xf2, 3}}, Unread: true, LateMicros: 0x0102, Subscribers: 2, Returns: true},
		"04 0046" + sessionLayout + "01 00000000000000f0 00000000000000ff 0000000000000021 0000000000000003 0000000000000004 01 00000099 01 00000000000000f2 0003 01 0102 02 01",
	},
	{&Nak{Session: sampleSession, Ranges: []Range{{0xf0, 2}, {0xf5, 1}}}, "05 001d" + sessionLayout + "02 00000000000000f0 0002 00000000000000f5 0001"},
	{&Poll{Session: sampleSession, Next: 0xf6, Flush: 0x23, Stable: 0xe0}, "06 0020" + sessionLayout + "00000000000000f6 0000000000000023 00000000000000e0"},
	{
		&Leave{Session: sampleSession, Reason: ReasonStalled, Refused: true, Consumed: 0x21, Abandoned: Span{3, 4}},
		"07 0022" + sessionLayout + "09 01 0000000000000021 0000000000000003 0000000000000004",
	},
	{
		&End{Session: sampleSession, Reason: ReasonClosed, Next: 0x23, Ragged: true, Died: true, Origin: Origin{0xaa, 4}, Name: "fib", Group: true},
		"08 0024" + sessionLayout + "0f 0000000000000023 01 01 00000000000000aa 00000004 03 666962 01",
	},
	{&Invite{Name: "fib"}, "09 0004 03 666962"},
	{&Tail{Lane: 5, Name: "fib", Target: 0x01000203, Term: 7, Clear: true}, "0a 0011 00000005 03 666962 01000203 00000007 01"},
	{
		&History{Session: sampleSession, Stream: 0xb1, From: 0x01000201, Term: 7, End: 0x11},
		"0b 0020" + sessionLayout + "00000000000000b1 01000201 00000007 0000000000000011",
	},
	{
		&Holdings{Sender: 0xaa, Pass: 2, After: 4, Answer: true, More: true, List: []Holding{{5, Range{0xf0, 3}}}},
		"0c 0022 00000000000000aa 00000002 00000004 01 00 01 01 00000005 00000000000000f0 0003",
	},
	{&Fetch{Sender: 0xaa, Holding: Holding{5, Range{0xf0, 3}}}, "0d 0016 00000000000000aa 00000005 00000000000000f0 0003"},
	{
		&Names{After: 4, List: []Listing{{Slot: 2, Version: 5, PID: 0x99, Name: "fib"}, {Slot: 1, Version: 7, Group: true}}},
		"0e 0020 00000004 02  0002 00000005 00 00000099 03 666962  0001 00000007 01 00000000 00",
	},
	{&NamesAck{Version: 7}, "0f 0004 00000007"},
}

func controlFrame(records []byte) []byte {
	return sealed(sampleSeal, KindControl, func(body []byte) int {
		PutReceiver(body, sampleIncarnation.Tag())
		return ControlHeaderSize + copy(body[ControlHeaderSize:], records)
	}, nil)
}

func expectRecords(t *testing.T, records []byte, wantErr error, want ...Record) {
	t.Helper()
	var last error
	for got, err := range new(RecordReader).Records(controlFrame(records)) {
		if last = err; err != nil {
			continue
		}
		if len(want) == 0 || !reflect.DeepEqual(got, want[0]) {
			t.Fatalf("%x holds %+v, want %+v", records, got, want)
		}
		want = want[1:]
	}
	if len(want) > 0 || !errors.Is(last, wantErr) {
		t.Fatalf("%x ends with %v, want %+v and then %v", records, last, want, wantErr)
	}
}

// resized returns a record whose fields are cut short, or go on with bytes of ones.
func resized(record []byte, size int) []byte {
	b := append(slices.Clone(record), slices.Repeat([]byte{0xff}, size)...)[:recordHeaderSize+size]
	binary.BigEndian.PutUint16(b[1:], uint16(size))
	return b
}

func TestRecordLayouts(t *testing.T) {
	if len(sampleRecords) != int(recordTypes)-1 {
		t.Error("a type of record has no sample")
	}
	for _, s := range sampleRecords {
		t.Run(s.record.Type().String(), func(t *testing.T) {
			expectBytes(t, new(RecordWriter).Append(nil, s.record), s.layout)
			expectRecords(t, fromHex(s.layout), nil, s.record)
		})
	}
	if got := Receiver(controlFrame(nil)); got != sampleIncarnation.Tag() {
		t.Errorf("the receiver is %x", got)
	}
}

func TestWhatANewerVersionAddsIsSkipped(t *testing.T) {
	var records []byte
	var want []Record
	for _, s := range sampleRecords {
		record := fromHex(s.layout)
		records = slices.Concat(records, fromHex("c8 0002 ffff  00 0000"), resized(record, len(record)+4))
		want = append(want, s.record)
	}
	expectRecords(t, records, nil, want...)
}

// addedBytes is how much longer each record is than in release 0.1.0.
var addedBytes = map[RecordType]int{TypeAck: 5, TypeJoin: 17, TypeEnd: 18}

func TestARecordThatIsCutShortIsMalformed(t *testing.T) {
	for _, s := range sampleRecords {
		record := fromHex(s.layout)
		for size := 1; size < len(record); size++ {
			expectRecords(t, slices.Concat(record, record[:size]), ErrMalformed, s.record)
		}
		for size := range len(record) - recordHeaderSize - addedBytes[s.record.Type()] {
			expectRecords(t, slices.Concat(resized(record, size), record), ErrMalformed)
		}
	}
}

func TestTheLargestRecordsFitTheSmallestMTU(t *testing.T) {
	name, ranges := strings.Repeat("n", MaxName), make([]Range, MaxRanges)
	for _, record := range []Record{
		&Signal{Reason: strings.Repeat("why", 200)}, &Handover{Marks: make([]Mark, MarksPerPage)},
		&Join{Name: name}, &Ack{Ranges: ranges}, &Nak{Ranges: ranges}, &Tail{Name: name},
		&Names{List: slices.Repeat([]Listing{{Name: "12345678"}}, NamesPage/(&Listing{Name: "12345678"}).Size())},
	} {
		if size := len(controlFrame(new(RecordWriter).Append(nil, record))); size > MinMTU {
			t.Errorf("a %v takes %d bytes", record.Type(), size)
		}
	}
}

func TestRecordsNeedNoAllocation(t *testing.T) {
	var writer RecordWriter
	var reader RecordReader
	body := make([]byte, 2000)
	allocations := testing.AllocsPerRun(10, func() {
		b := body[:ControlHeaderSize]
		for _, s := range sampleRecords {
			b = writer.Append(b, s.record)
		}
		for _, err := range reader.Records(b[:len(b)+TagSize]) {
			if err != nil {
				t.Fatal(err)
			}
		}
	})
	if allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestSpansUnite(t *testing.T) {
	for _, c := range [][3]Span{{{2, 4}, {7, 9}, {2, 9}}, {{2, 9}, {3, 4}, {2, 9}}, {{2, 4}, {9, 9}, {2, 4}}, {{2, 4}, {}, {2, 4}}} {
		if c[0].Union(c[1]) != c[2] || c[1].Union(c[0]) != c[2] {
			t.Errorf("%v and %v do not make %v", c[0], c[1], c[2])
		}
	}
}

// FuzzRecords stands for a peer that has the key and a bug. What a reader makes
// of a record must not depend on the records that it read before.
func FuzzRecords(f *testing.F) {
	var all []byte
	for _, s := range sampleRecords {
		f.Add(fromHex(s.layout))
		all = append(all, fromHex(s.layout)...)
	}
	f.Add(all)
	rewrite := func(reader *RecordReader, records []byte) (b []byte) {
		for record, err := range reader.Records(controlFrame(records)) {
			if err == nil {
				b = new(RecordWriter).Append(b, record)
			}
		}
		return b
	}
	f.Fuzz(func(t *testing.T, records []byte) {
		var fresh, used RecordReader
		rewrite(&used, all)
		records = records[:min(len(records), MaxMTU)]
		first := rewrite(&fresh, records)
		if other, again := rewrite(&used, records), rewrite(&fresh, first); !slices.Equal(first, other) || !slices.Equal(first, again) {
			t.Fatalf("read as %x, by a used reader as %x, and from its rewriting as %x", first, other, again)
		}
	})
}
