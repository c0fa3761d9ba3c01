package fastpath

import "github.com/midplane-net/midplane/wire"

type imprint struct {
	seal *wire.Seal
	tag  [wire.TagSize]byte
}

func (m *imprint) reseal(body, scratch []byte, seal *wire.Seal, h wire.Header, d *wire.Data, payload []byte) (length int, same bool) {
	d.Put(scratch)
	length = m.seal.Close(scratch, h, wire.DataHeaderSize, payload)
	if [wire.TagSize]byte(scratch[length-wire.TagSize:]) != m.tag {
		return 0, false
	}
	if seal.ID != m.seal.ID {
		payload, _ = m.seal.Open(scratch[:length], wire.DataHeaderSize)
		seal.Close(scratch, h, wire.DataHeaderSize, payload)
	}
	return copy(body, scratch[:length]), true
}
