package wire

import (
	"bytes"
	"encoding/hex"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// fromHex reads a layout, in which spaces part the fields.
func fromHex(layout string) []byte {
	return must(hex.DecodeString(strings.Join(strings.Fields(layout), "")))
}

func expectBytes(t *testing.T, got []byte, layout string) {
	t.Helper()
	if want := fromHex(layout); !bytes.Equal(got, want) {
		t.Errorf("the format has changed:\n got %x\nwant %x", got, want)
	}
}

var (
	sampleKey         = Key([]byte("0123456789abcdef0123456789abcdef"))
	sampleIncarnation = Incarnation([]byte("fedcba9876543210"))
	sampleSeal        = NewSeal(sampleKey, sampleIncarnation)

	sampleData     = Data{Active: true, Term: 7, Lead: 0x0102, Priority: 2, Request: true, AckNow: true, Keep: 3}
	sampleDatagram = Datagram{To: 0x1112131415161718, Active: true, Term: 7, Target: 0x01000303, First: 9, Service: "fan"}
	sampleStatus   = Status{Version: 3, Role: Standby, Term: 0x0702, Tails: 6, Claim: 5, Switching: true}
	sampleHello    = Hello{
		Incarnation: sampleIncarnation, Claiming: true, Challenge: 0xc1, Answer: 0xa1, MTU: 1500,
		MACs: []MAC{{2, 0, 0, 0, 0, 1}, {2, 0, 0, 0, 1, 1}}, Status: sampleStatus, HangMillis: 1000, Abilities: 0x8001,
		Names: 9, Release: "1.2", Keys: []Fingerprint{0xf1, 0xf2},
	}
)

const statusLayout = " 00000003 02 0000000000000702 00000006 0000000000000005 01 "

// sealed returns a frame whose visible part, behind the header, is put's to write.
func sealed(seal *Seal, kind Kind, put func(body []byte) int, payload []byte) []byte {
	body := make([]byte, 1<<16)
	h := Header{Kind: kind, Source: 0x01000201, Lane: 5, Seq: 0x0102030405060708}
	return slices.Clone(body[:seal.Close(body, h, put(body), payload)])
}

func dataFrame(seal *Seal, payload []byte) []byte {
	return sealed(seal, KindData, func(body []byte) int {
		sampleData.Put(body)
		return DataHeaderSize
	}, payload)
}

func visiblePart(body []byte) []byte { return body[HeaderSize : len(body)-TagSize] }

// The sealed bytes were worked out apart from this package, from HKDF-SHA256 and AES-128-GCM.
func TestDataFrameLayout(t *testing.T) {
	body := dataFrame(sampleSeal, []byte("\x00\x02hi"))
	expectBytes(t, body, "01 01 0034 01000201 47ac6bfa 00000005 0102030405060708  00000007 0102 03 1e  b3540210 30422b135954d8179971cb022c432723")
	if got := ParseData(body); got != sampleData {
		t.Errorf("got %+v", got)
	}
}

func TestDatagramLayout(t *testing.T) {
	body := sealed(sampleSeal, KindDatagram, sampleDatagram.Put, nil)
	expectBytes(t, visiblePart(body), "1112131415161718 01 00000007 01000303 0000000000000009 03 66616e")
	var got Datagram
	if end, err := got.Parse(body); err != nil || got != sampleDatagram || end != len(body)-TagSize || len(body) != DatagramOverhead("fan") {
		t.Errorf("got %+v, ending at %d of %d, and %v", got, end, len(body), err)
	}
}

func TestHelloLayout(t *testing.T) {
	body := sealed(sampleSeal, KindHello, sampleHello.Put, nil)
	expectBytes(t, visiblePart(body),
		"66656463626139383736353433323130 01 00000000000000c1 00000000000000a1 05dc 02 020000000001 020000000101"+statusLayout+"000003e8 0000000000008001 00000009 03 312e32 02 000000f1 000000f2")
	newer := sealed(sampleSeal, KindHello, func(body []byte) int { return sampleHello.Put(body) + 5 }, nil)
	for _, body := range [][]byte{body, newer} {
		var got Hello
		if err := got.Parse(body); err != nil || !reflect.DeepEqual(got, sampleHello) {
			t.Errorf("got %+v and %v", got, err)
		}
	}
	for _, bad := range []Hello{{MTU: 1500}, {MTU: 1500, MACs: make([]MAC, MaxPlanes+1)}, {MTU: MinMTU - 1, MACs: make([]MAC, 1)}} {
		if err := new(Hello).Parse(sealed(sampleSeal, KindHello, bad.Put, nil)); !errors.Is(err, ErrMalformed) {
			t.Errorf("%+v gives %v", bad, err)
		}
	}
}

func TestEthernetLayout(t *testing.T) {
	from := MAC{2, 0, 0, 0, 0, 1}
	for vlan, layout := range map[uint16]string{0: "030100028009 020000000001 88b5", 7: "030100028009 020000000001 8100 0007 88b5"} {
		e := Ethernet{EtherType: DefaultEtherType, VLAN: vlan}
		frame := append(make([]byte, e.Size()), "body"...)
		e.Put(frame, GroupMAC(0x01000202, 9), from)
		expectBytes(t, frame[:e.Size()], layout)
		if source, body, err := StripEthernet(frame); err != nil || source != from || string(body) != "body" {
			t.Errorf("got %v, %q and %v", source, body, err)
		}
	}
}

func TestAHeaderSaysWhyItCannotBeRead(t *testing.T) {
	good := dataFrame(sampleSeal, nil)
	if body, err := new(Header).Parse(append(slices.Clone(good), 0, 0, 0)); err != nil || !bytes.Equal(body, good) {
		t.Errorf("with padding: %x and %v", body, err)
	}
	for length := range good {
		if _, err := new(Header).Parse(good[:length]); !errors.Is(err, ErrTruncated) {
			t.Errorf("%d bytes give %v", length, err)
		}
	}
	for _, c := range []struct {
		offset int
		value  byte
		want   error
	}{
		{0, Version + 1, ErrVersion},
		{1, 0, ErrMalformed},
		{1, byte(KindEcho + 1), ErrMalformed},
		{3, DataOverhead - 1, ErrMalformed},
		{7, sideActive, ErrMalformed},
	} {
		bad := slices.Clone(good)
		bad[c.offset] = c.value
		if _, err := new(Header).Parse(bad); !errors.Is(err, c.want) {
			t.Errorf("%d at offset %d gives %v, want %v", c.value, c.offset, err, c.want)
		}
	}
}

func TestSequenceNumbersCompareAcrossEveryBoundary(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		boundary := rapid.SampledFrom([]Seq{0, 1 << 31, 1 << 32, 1 << 63}).Draw(t, "boundary")
		near := rapid.IntRange(-5, 5)
		a, b, c := near.Draw(t, "a"), near.Draw(t, "b"), near.Draw(t, "c")
		at := func(offset int) Seq { return boundary + Seq(offset) }
		if at(a).Before(at(b)) != (a < b) || b <= c && at(a).Within(at(b), at(c)) != (b <= a && a <= c) {
			t.Fatal("the order is wrong")
		}
	})
}

func TestASealCoversEveryBit(t *testing.T) {
	payload := []byte("a route to 192.0.2.0/24")
	for name, key := range map[string]Key{"secret": sampleKey, "insecure": InsecureKey} {
		seal := NewSeal(key, sampleIncarnation)
		body := dataFrame(seal, payload)
		if bytes.Contains(body, payload) != (key == InsecureKey) {
			t.Errorf("%s: the frame is %q", name, body)
		}
		for bit := range 8 * len(body) {
			bad := slices.Clone(body)
			bad[bit/8] ^= 1 << (bit % 8)
			if _, err := seal.Open(bad, DataHeaderSize); !errors.Is(err, ErrForged) {
				t.Errorf("%s: with bit %d flipped: %v", name, bit, err)
			}
		}
		if got, err := seal.Open(body, DataHeaderSize); err != nil || !bytes.Equal(got, payload) || &got[0] != &body[DataHeaderSize] {
			t.Errorf("%s: got %q and %v, want the payload in place", name, got, err)
		}
	}
}

func TestASealBelongsToOneKeyAndOneIncarnation(t *testing.T) {
	others := append(NewSeals([]Key{{1}, InsecureKey}, sampleIncarnation), NewSeal(sampleKey, Incarnation{1}))
	for i, other := range others {
		if _, err := other.Open(dataFrame(sampleSeal, []byte("x")), DataHeaderSize); !errors.Is(err, ErrForged) || others.Find(other.ID) != other {
			t.Errorf("seal %d: %v", i, err)
		}
	}
	if others.Find(sampleSeal.ID) != nil {
		t.Error("a foreign seal was found")
	}
}

// FuzzFrame does what a node does with a frame before it trusts it.
func FuzzFrame(f *testing.F) {
	genuine := [][]byte{
		dataFrame(sampleSeal, []byte("\x00\x02hi")),
		sealed(sampleSeal, KindDatagram, sampleDatagram.Put, []byte("\x00\x00")),
		sealed(sampleSeal, KindHello, sampleHello.Put, nil),
		controlFrame(new(RecordWriter).Append(nil, &Invite{Name: "fib"})),
	}
	for _, body := range genuine {
		f.Add(append(fromHex("020000000002 020000000001 88b5"), body...))
		f.Add(append(fromHex("020000000002 020000000001 8100 0007 88b5"), body[:len(body)-1]...))
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		var h Header
		_, body, err := StripEthernet(slices.Clone(frame))
		if err == nil {
			body, err = h.Parse(body)
		}
		if err != nil {
			return
		}
		again := slices.Clone(body)
		if h.Put(again); !bytes.Equal(again, body) {
			t.Fatalf("header %+v is written as %x", h, again)
		}
		visible := len(body) - TagSize
		switch h.Kind {
		case KindData:
			visible = DataHeaderSize
		case KindDatagram:
			visible, err = new(Datagram).Parse(body)
		case KindHello:
			err = new(Hello).Parse(body)
		case KindControl:
		default:
			return
		}
		if err == nil {
			_, err = sampleSeal.Open(body, visible)
		}
		if (err == nil) != slices.ContainsFunc(genuine, func(g []byte) bool { return bytes.Equal(g, again) }) {
			t.Fatalf("frame %x gives %v", again, err)
		}
	})
}
