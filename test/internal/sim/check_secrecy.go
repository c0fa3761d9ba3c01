package sim

import (
	"encoding/binary"
	"slices"
	"sync"

	"github.com/midplane-net/midplane/wire"
)

// telltales are words from all over the noise that most messages are cut from,
// each in the place that its low bits name. A hundred bytes of a message are
// likely to hold one, and ciphertext never does.
var telltales = sync.OnceValue(func() *[1 << 16]uint64 {
	words := new([1 << 16]uint64)
	for piece := range slices.Chunk(noise()[:2*noiseOffsets], 16) {
		word := binary.LittleEndian.Uint64(piece)
		words[uint16(word)] = word
	}
	return words
})

// checkSecrecy looks at a frame as the NIC has read it, which need not be as the
// engine sent it.
func (c *Chassis) checkSecrecy(from wire.Addr, frame []byte) {
	if c.everInsecure = c.everInsecure || slices.Contains(c.Settings.Keys, wire.InsecureKey); c.everInsecure {
		return
	}
	if holdsPlaintext(frame) {
		c.failf("%v sent plaintext", from)
	}
}

func holdsPlaintext(memory []byte) bool {
	words := telltales()
	for at := range len(memory) - 7 {
		if word := binary.LittleEndian.Uint64(memory[at:]); word != 0 && words[uint16(word)] == word {
			return true
		}
	}
	return false
}

// truncated reports whether a NIC that reads late has found a longer frame in
// the place of the one that it was given.
func truncated(frame []byte) bool {
	_, body, _ := wire.StripEthernet(frame)
	_, err := new(wire.Header).Parse(body)
	return err != nil
}
