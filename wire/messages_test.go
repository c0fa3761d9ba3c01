package wire

import (
	"bytes"
	"encoding/binary"
	"testing"
)

func TestPrefixes(t *testing.T) {
	long := make([]byte, LongPrefixSize)
	PutLongPrefix(long, MaxMessage)
	expectBytes(t, long, "ffff 01000000")
	for layout, want := range map[string][2]int{
		"": {}, "00": {}, "ffff 000000": {},
		"0000": {0, PrefixSize}, "fffe": {0xfffe, PrefixSize},
		"ffff 00000000": {0, LongPrefixSize}, "ffff 01000000": {MaxMessage, LongPrefixSize},
		"ffff ffffffff": {MaxMessage + 1, LongPrefixSize},
	} {
		if length, size := ParsePrefix(fromHex(layout)); [2]int{length, size} != want {
			t.Errorf("%q is a length of %d in %d bytes, want %v", layout, length, size, want)
		}
	}
}

// FuzzPayload splits what a peer that has the key may have sealed.
func FuzzPayload(f *testing.F) {
	for _, layout := range []string{"", "0000 0000", "0002 6869 0001 21", "0001 21 0005 6869", "0001 21 ffff 00010000 21", "00"} {
		f.Add(fromHex(layout))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		payload = payload[:min(len(payload), MaxMTU)]
		size, count := WholeMessages(payload)
		var joined, message []byte
		at := 0
		for range count {
			if message, at = MessageAt(payload, at); cap(message) != len(message) {
				t.Fatal("appending to a message would overwrite the next")
			}
			joined = append(binary.BigEndian.AppendUint16(joined, uint16(len(message))), message...)
		}
		if !bytes.Equal(joined, payload[:size]) {
			t.Fatalf("%d messages in %d bytes make %x", count, size, joined)
		}
		rest := payload[at:]
		if length, prefix := ParsePrefix(rest); prefix == PrefixSize && prefix+length <= len(rest) {
			t.Fatalf("a whole message is left in %x", rest)
		}
	})
}
