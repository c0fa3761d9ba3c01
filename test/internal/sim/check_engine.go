package sim

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/midplane-net/midplane/internal/engine"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// A nonce is one use of one key, which its seal's ID and its user stand for.
type nonce struct {
	source wire.Addr
	seal   uint32
	lane   wire.Lane
	seq    wire.Seq
}

// checkNonce tells two frames apart by their tags.
func (card *Card) checkNonce(h *wire.Header, body []byte) {
	c := card.chassis
	tag := binary.BigEndian.Uint64(body[len(body)-8:])
	if c.fold(tag); h.Kind == wire.KindProbe {
		return
	}
	key := nonce{h.Source, h.Seal, h.Lane, h.Seq}
	if first, used := c.nonces[key]; !used {
		c.nonces[key] = tag
	} else if first != tag {
		c.failf("%v sealed two different frames under the nonce %+v", card.Addr, key)
	}
}

// checkSpin fails an engine that keeps asking for a turn at once, and does nothing.
func (card *Card) checkSpin(report engine.Report, deadline time.Duration) {
	const patience = 2000
	c := card.chassis
	if card.idleTurns++; deadline > c.now || report.Received+report.Queued > 0 {
		card.idleTurns = 0
	}
	if card.idleTurns == patience {
		c.failf("%v spins: %+v", card.Addr, card.Fast.Streams())
	}
}

// Empty returns an error until the card holds nothing for any stream.
func (card *Card) Empty() error {
	if streams := card.Fast.Streams(); len(streams) > 0 {
		return fmt.Errorf("%v still has a stream: %+v", card.Addr, streams[0])
	}
	if frames, bytes := card.Fast.Held(); frames != 0 || bytes != 0 {
		return fmt.Errorf("%v's budgets are short of %d frames and %d bytes", card.Addr, frames, bytes)
	}
	for _, nic := range card.NICs {
		if nic.Groups() != 1 {
			return fmt.Errorf("%v has %d multicast filters beside the chassis's", card.Addr, nic.Groups()-1)
		}
		// The latest keepalives and probes may not be reaped yet.
		pool := nic.Pool()
		missing := pool.Size() - pool.Free() - pool.FreeReceiving() - nic.Fill
		for frame := range ring.Frame(pool.Size()) {
			if pool.Lent(frame) {
				missing--
			}
		}
		if missing > 0 {
			return fmt.Errorf("%v has leaked %d frames", card.Addr, missing)
		}
	}
	return nil
}
