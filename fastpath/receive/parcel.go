package receive

import (
	"github.com/midplane-net/midplane/fastpath/memory"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
)

// A parcel is a delivery that is not yet consumed.
type parcel struct {
	delivery control.Delivery
	feed     *feed
	storage
	position uint32
	// Its first done items are consumed. Only the first valid ones can be: the
	// application skips the rest, which were revoked.
	done, valid uint32
	revoked     bool
}

// A storage is where a delivery's bytes are: in a buffer, or else in a frame.
type storage struct {
	frame  ring.Frame
	buffer *memory.Buffer
}

// before returns how many of the parcel's items lie before a position.
func (p *parcel) before(position uint32) uint32 {
	return min(uint32(max(int32(position-p.position), 0)), p.delivery.Count)
}

// consume notes that the first n items are consumed.
func (p *parcel) consume(n uint32) {
	if n <= p.done {
		return
	}
	f, side := p.feed, p.feed.receiver.side
	p.settle(n - p.done)
	p.done, f.progressAt, side.watchGap = n, side.Now, 0
	switch {
	case f.caughtUp() && !f.revoked:
		f.consumed = f.next
	case n == p.delivery.Count:
		f.consumed = p.delivery.End
	default:
		f.consumed = p.delivery.First + uint64(n)
	}
	if s := f.stream; s != nil {
		s.owed = s.owed || !s.session.joined() && f.caughtUp()
		s.touch()
	}
}

// cut leaves only the first n items valid, or as many as are consumed.
func (p *parcel) cut(n uint32) {
	n = min(max(n, p.done), p.valid)
	p.settle(p.valid - n)
	p.valid = n
}

// settle notes that n more items are no longer to be waited for.
func (p *parcel) settle(n uint32) {
	if p.feed.pending -= int(n); p.revoked {
		p.feed.receiver.side.inHand -= int(n)
	}
}

// markSeen notes that the application was shown the first n items.
func (p *parcel) markSeen(n uint32) {
	if s := p.feed.stream; s != nil && !s.isGroup() && n > 0 && !p.delivery.Form.Notice() {
		s.seen = max(s.seen, p.delivery.First+uint64(n))
	}
}
