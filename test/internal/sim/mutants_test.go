package sim

import (
	"testing"

	"github.com/midplane-net/midplane/test/internal/mutant"
)

var mutants = []mutant.Bug{
	mutant.New("acknowledges before consuming", "fastpath/receive/ack.go", "mark = min(mark, f.consumed)", "mark = min(mark, f.next)", "neither consumed nor reported|with no report"),
	mutant.New("flags no repeat after a crash", "fastpath/receive/session.go", "s.seen = max(s.seen, j.Sent)", "", "repeat with no flag"),
	mutant.New("forgets the mate's marks", "slowpath/switchover.go", "s.Fast.Inherit(h.Marks)", "", "repeat for no good reason"),
	mutant.New("hides gaps", "fastpath/receive/feed.go", "f.notify(control.Gap, id, f.gapReason)", "f.next = id", "not told that it missed"),
	mutant.New("compares numbers across a wrap", "wire/frame.go", "return int64(s-other) < 0", "return s < other", "has settled|panic|no good reason"),
	mutant.New("ignores the witnesses", "slowpath/matewatch.go", "w.prober.silent() && w.nobodyHears()", "w.prober.silent()", "took over for no good reason"),
	mutant.New("carries on after a long pause", "slowpath/election.go", "pause >= e.leaseTime() &&", "pause < 0 &&", "after a long pause"),
	mutant.New("accepts a deposed active", "internal/control/directory.go", "return p.Route.Vouched == 0 || a.Term < p.Route.Vouched", "return false", "after accepting"),
	mutant.New(
		"reuses a nonce", "wire/seal.go", "if original.seal.Imprint(frame) != original {",
		"(&Data{AckNow: !d.AckNow}).Put(scratch)\nif original.seal.Close(scratch, h, DataHeaderSize, payload) == 0 {", "two different frames",
	),
	mutant.New("keeps multicast filters", "fastpath/receive/session.go", "s.side.Wire.LeaveGroup(s.peer.Addr, s.terms.Group)", "", "multicast filters"),
	mutant.New("keeps no frames for the others", "fastpath/receive/stream.go", "s.kept.Add(s.received, &s.at(s.received).Frame)", "", "do not agree"),
	mutant.New("trusts a pass that lost a member", "fastpath/recovery/agreement.go", "if a.standing == doubtful {", "if false {", "do not agree|told of a gap"),
	mutant.New("resumes with a gap for all", "fastpath/receive/feed.go", "f.next, f.consumed = next, next", "_ = next", "told of a gap"),
	mutant.New("spins for want of a window", "fastpath/send/transmit.go", "if a.count == 0 {\n\t\t\ts.wake()", "if a.count >= 0 {\n\t\t\ts.wake()", "spins"),
	mutant.New("keeps quiet about a missed end", "fastpath/receive/ending.go", "s.reportLoss(e.Reason, e.Next)", "", "missed the end"),
	mutant.New("counts no loss", "fastpath/send/loss.go", "s.side.Counters.MessagesLost += l.count", "", "losses, and counted"),
	mutant.New("lets a stalled owner keep the room", "fastpath/memory/memory.go", "b.env.Now-turn.movedAt < b.env.LinkTolerance/2", "true", "has settled|progress"),
	mutant.New("denies a request that was sent", "internal/call/call.go", "passed && m.Sent < c.id", "passed && m.Consumed < c.id", "counts as not delivered"),
	mutant.New("gives a reply to another call", "internal/call/caller.go", "Uint64(message)]", "Uint64(message)|1]", "wrong reply"),
	mutant.New("applies what a snapshot covers", "internal/snapshot/backlog.go", "id >= next && ", "", "no publisher had|did not have"),
	mutant.New("follows a stray", "internal/snapshot/succession.go", "return p.hasSnapshots() || !f.hasSnapshots() || m.continues(p)", "return true", "no publisher had"),
	mutant.New("withdraws no name", "fastpath/receive/receiver.go", "side.Slow.Unlist(n.listing)", "", "the directory of"),
	mutant.New("tells names once", "slowpath/names.go", "if r.retry.Due(ns.Now, firstRetry, ns.Tick()) {", "if *r = (reader{ns.Self.Names.Version, control.Retry{At: control.Never}}); true {", "the directory of"),
	mutant.New("sends before a subscriber has joined", "fastpath/send/group.go", "g.arriving = mayBegin && g.waiveAbsent()", "g.state |= control.StateOpen", "with no report"),
	mutant.New("forgets a stream with its daemon", "fastpath/receive/ending.go", "(!s.durable() || passed(control.Linger*side.LinkTolerance))", "true", "again|repeat"),
	mutant.New("keeps nothing for a member that returns", "fastpath/send/membership.go", "m.reason == wire.ReasonRestarted && m.returns &&", "false &&", "no good reason"),
	mutant.New("shows what the last daemon had shown", "internal/handle/bookmarks.go", "b.hide(d, min(m.floor, d.End))", "", "again|repeat"),
	mutant.New("keeps no message for the next daemon", "internal/handle/journal.go", "id < first && len(b) > 0", "id <= first && len(b) > 0", "altered|has settled"),
	mutant.New("forgives before the mirror has caught up", "internal/snapshot/source.go", "settled > t.parts &&", "settled > 1 &&", "no mirror there"),
}

func TestEveryMutantStillHasItsPlace(t *testing.T) { mutant.CheckPlaces(t, mutants) }

func TestMutants(t *testing.T) {
	const batches, batch = 8, 250
	mutant.Hunt(t, mutants, batches, batch)
}
