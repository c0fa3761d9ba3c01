package fastpath

import "github.com/midplane-net/midplane/wire"

// A group's message needs memory at all its members at once, since one that has
// none holds up the frames for the rest. Were memory simply taken as it comes,
// two messages could each have it where the other lacks it, for ever.
//
// So members keep room for the largest message, and give that only to a stream
// whose turn it is. A sender gives turns in the order of its members' addresses.
// What has memory by turn then waits only for higher addresses, and no circle
// can close. While memory is plentiful nobody waits, and turns cost nothing.

// stuck reports whether a group's member has a frame that it cannot unpack yet.
// Its ACKs then name that frame as their limit.
func (in *inbound) stuck() bool { return in.group != 0 && in.base != in.received }

// outOfTurn reports whether the message that begins in the oldest frame may yet
// have to wait for memory at a lower address.
func (in *inbound) outOfTurn() bool {
	return in.group != 0 && in.rescue == nil && in.turn != in.base
}

// grantsTurn reports whether a poll gives the turn to the frame that is its Next.
func grantsTurn(poll *wire.Poll) bool { return poll.Next.Before(poll.Stable) }

func (m *member) stuck() bool { return m.state == joined && m.limit.Before(m.received) }

// passTurn gives the turn to the lowest of the members that are stuck furthest
// back, once all have said whether they are stuck there too.
func (s *Sender) passTurn() {
	var next *member
	for _, m := range s.members {
		if m.stuck() && m.limit.Before(s.replay.received) &&
			(next == nil || m.limit.Before(next.limit) || m.limit == next.limit && m.addr < next.addr) {
			next = m
		}
	}
	if next != nil && !next.hasTurn() {
		next.turn = next.limit
		next.poll()
	}
}

func (m *member) hasTurn() bool { return m.stuck() && m.turn == m.limit }
