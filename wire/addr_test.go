package wire

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var addressTexts = map[string]Addr{
	"1.2.1": 0x01000201, "1.2.2": 0x01000202, "1.2": 0x01000203, "1.2.standby": 0x01000204,
	"0.0.1": 0x00000001, "255.65535.2": 0xffffff02,
}

var badAddresses = map[string]string{
	"": "shelf.node.side", "1": "shelf.node.side", "1.2.1.1": "shelf.node.side",
	"256.1": "0 to 255", "-1.1": "0 to 255", "x.2": "0 to 255", "1.65536": "0 to 65535", "1..1": "0 to 65535",
	"1.2.0": "the side", "1.2.3": "the side", "1.2.": "the side",
}

func TestAddressesAsText(t *testing.T) {
	for text, want := range addressTexts {
		if got, err := ParseAddr(text); err != nil || got != want || want.String() != text {
			t.Errorf("%q is %#x with error %v, and %#x is %q", text, uint32(got), err, uint32(want), want)
		}
	}
	for text, cure := range badAddresses {
		if _, err := ParseAddr(text); err == nil || !strings.Contains(err.Error(), cure) {
			t.Errorf("%q gives %v, want it to say %q", text, err, cure)
		}
	}
	some := Addr(1)
	if text, err := Addr(0).MarshalText(); err != nil || some.UnmarshalText(text) != nil || some != 0 {
		t.Errorf("the zero address came back as %v", some)
	}
}

func FuzzParseAddr(f *testing.F) {
	for text := range addressTexts {
		f.Add(text)
	}
	for text := range badAddresses {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		addr, err := ParseAddr(text)
		if addr.Valid() != (err == nil) {
			t.Fatalf("got %v and %v", addr, err)
		}
		var again Addr
		if text, err := addr.MarshalText(); err != nil || again.UnmarshalText(text) != nil || again != addr {
			t.Fatalf("%v came back as %v", addr, again)
		}
	})
}

var processors = rapid.Custom(func(t *rapid.T) Addr {
	return Addr(rapid.Uint32().Draw(t, "node")).WithSide(rapid.Uint8Range(1, 2).Draw(t, "side"))
})

func TestMatesShareANode(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a := processors.Draw(t, "a")
		mate := a.Mate()
		if mate == a || !mate.IsProcessor() || mate.Node() != a.Node() || a.Node().Processors()[mate.Side()-1] != mate {
			t.Fatalf("the mate of %v is %v", a, mate)
		}
		if a.Node().IsProcessor() || a.Standby().IsProcessor() || a.Standby().Node() != a.Node() {
			t.Fatalf("the roles of %v are %v and %v", a, a.Node(), a.Standby())
		}
	})
}

func TestEachGroupHasItsOwnMulticastMAC(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, id := processors.Draw(t, "a"), rapid.Uint16Range(1, MaxGroupID).Draw(t, "id")
		mac := GroupMAC(a, id)
		others := []MAC{ChassisMAC, GroupMAC(a.Mate(), id)}
		for bit := range 24 {
			others = append(others, GroupMAC(a^0x100<<bit, id), GroupMAC(a, id^1<<(bit%15)))
		}
		for _, other := range others {
			if mac == other || other[0]&3 != 3 {
				t.Fatalf("%v and %v", mac, other)
			}
		}
	})
}

func TestTermsRankByCounterAndThenBySide(t *testing.T) {
	one, two := Addr(0x01000201), Addr(0x01000202)
	ranked := []Term{0, NewTerm(0, two), NewTerm(1, two), NewTerm(1, one), NewTerm(2, two), NewTerm(1<<32-1, one)}
	for i := 1; i < len(ranked); i++ {
		if ranked[i-1] >= ranked[i] {
			t.Errorf("term %#x is not below %#x", ranked[i-1], ranked[i])
		}
	}
	if term := NewTerm(7, two); term.Counter() != 7 || !term.HeldBy(two) || term.HeldBy(one) {
		t.Errorf("term %#x is not side 2's seventh", term)
	}
}

func TestRolesAsText(t *testing.T) {
	for want, name := range map[Role]string{Starting: "starting", Active: "active", Standby: "standby", Suspended: "suspended"} {
		var got Role
		if text, err := want.MarshalText(); err != nil || string(text) != name || got.UnmarshalText(text) != nil || got != want {
			t.Errorf("%s is written %q, and read as %v", name, text, got)
		}
	}
	if new(Role).UnmarshalText([]byte("master")) == nil || Role(9).String() != "unknown(9)" {
		t.Error("an unknown role passes for a known one")
	}
}
