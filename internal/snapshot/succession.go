package snapshot

import (
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// doubt is how long a mirror waits for a better publisher, before it follows one
// that is likely to be a stray. Every sender offers a session well within it.
const doubt = 2 * time.Second

type presence uint8

const (
	live   presence = iota
	lost            // it may come back
	closed          // for good
)

// A publisher is any stream under the group's name. All but one are ignored.
type publisher struct {
	// notice is the latest. Its Authority is kept up to date by the messages.
	notice   control.Envelope
	presence presence
	since    time.Duration // of that notice, or of its end
	backlog  backlog
	spoke    bool   // it has sent more than requests
	rival    uint64 // the newest lane of its own processor that has run beside it
	reported bool   // as ignored
}

func (p *publisher) hasSnapshots() bool { return p.notice.Snapshots != 0 }

// lane orders the streams of one sender by age.
func (p *publisher) lane() uint64 { return p.notice.Stream - uint64(p.notice.Sender) }

func (p *publisher) node() wire.Addr { return p.notice.From.Node() }

// continues reports whether p goes on just where the table stands.
func (m *Mirror) continues(p *publisher) bool {
	n := &p.notice
	return m.state == InStep && p.node() == m.followed.node() && (n.First > 1 || p == m.followed) && n.First == m.next && p.backlog.first == m.next
}

// eligible reports whether p may ever take the mirror over. A table belongs to
// one logical node. A stream with snapshots is meant for mirrors, and one without
// may be anybody's, so the first displaces the second and is not followed by it.
func (m *Mirror) eligible(p *publisher) bool {
	switch f := m.followed; {
	case f == nil || p.hasSnapshots() && !f.hasSnapshots():
		return true
	case p.node() != f.node():
		return false
	default:
		return p.hasSnapshots() || !f.hasSnapshots() || m.continues(p)
	}
}

// succeeds reports whether an eligible p comes after f, or before it by right.
func (p *publisher) succeeds(f *publisher) bool {
	ours, theirs := p.notice.Authority, f.notice.Authority
	switch {
	case p.hasSnapshots() && !f.hasSnapshots():
		return true
	case p.notice.From == f.notice.From: // of two at once, the newer is the second
		return f.presence != live || p.hasSnapshots() && p.notice.Sender == f.notice.Sender && p.lane() < f.lane()
	case ours.Active && theirs.Active:
		return f.presence != live || ours.Term > theirs.Term
	}
	return ours.Active || !theirs.Active && f.presence != live
}

// turnOf returns when the mirror is to go over to p, as things stand.
func (m *Mirror) turnOf(p *publisher) time.Duration {
	f := m.followed
	switch {
	case p == f || !m.eligible(p) || f != nil && !p.succeeds(f):
		return control.Never
	case m.continues(p):
		return 0
	case !p.hasSnapshots() && (p.backlog.overflowed || p.backlog.first == 1 && !p.spoke):
		return control.Never // it has long run beside another, or has only asked
	case f != nil && f.presence == lost && f.notice.Sender == p.notice.Sender && p.lane() <= f.rival:
		return max(p.since, f.since) + doubt // both were cut off, and both may come back
	case !p.hasSnapshots() && p.backlog.first > 1 && (f == nil || !p.spoke):
		return p.since + doubt // it would end the mirror
	}
	return 0
}
