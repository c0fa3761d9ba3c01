package wire

import (
	"bytes"
	"testing"
)

func TestResealingNeverPutsOtherBytesUnderANonce(t *testing.T) {
	old, rotated := NewSeal(Key{1}, Incarnation{}), NewSeal(Key{2}, Incarnation{})
	h, d, payload := Header{Kind: KindData, Lane: 1, Seq: 9}, Data{Priority: 1}, []byte("a route")
	seal := func(s *Seal) []byte {
		body := make([]byte, MaxMTU)
		d.Put(body)
		return body[:s.Close(body, h, DataHeaderSize, payload)]
	}
	original := old.Imprint(seal(old))
	for _, s := range []*Seal{old, rotated} {
		body, scratch := make([]byte, MaxMTU), make([]byte, MaxMTU)
		if s.Reseal(body, scratch, original, h, &d, []byte("b route"))+s.Reseal(body, scratch, original, h, &Data{}, payload) != 0 || body[0] != 0 {
			t.Error("a frame that has changed was sealed")
		}
		if got := body[:s.Reseal(body, scratch, original, h, &d, payload)]; !bytes.Equal(got, seal(s)) {
			t.Errorf("sealed again it is %x, want %x", got, seal(s))
		}
	}
}
