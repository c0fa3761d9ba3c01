package sim

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var plant = flag.Bool("mutants", false, "plant bugs in the protocol, and expect the first seeds to catch each")

// A mutant is a bug, planted by replacing the only occurrence of some text.
type mutant struct {
	name, file, right, wrong string
	symptom                  string // of the checker that must catch it
}

var mutants = []mutant{
	{"acknowledges before consuming", "fastpath/receive/ack.go", "mark = min(mark, f.consumed)", "mark = min(mark, f.next)", "neither consumed nor reported|with no report"},
	{"flags no repeat after a crash", "fastpath/receive/session.go", "s.seen = max(s.seen, j.Sent)", "", "repeat with no flag"},
	{"forgets the mate's marks", "slowpath/switchover.go", "s.Fast.Inherit(h.Marks)", "", "repeat for no good reason"},
	{"hides gaps", "fastpath/receive/feed.go", "f.notify(control.Gap, id, f.gapReason)", "f.next = id", "not told that it missed"},
	{"compares numbers across a wrap", "wire/frame.go", "return int64(s-other) < 0", "return s < other", "has settled|panic|no good reason"},
	{"ignores the witnesses", "slowpath/matewatch.go", "w.prober.silent() && w.nobodyHears()", "w.prober.silent()", "took over for no good reason"},
	{"carries on after a long pause", "slowpath/election.go", "pause >= e.leaseTime() &&", "pause < 0 &&", "after a long pause"},
	{"accepts a deposed active", "internal/control/directory.go", "return p.Route.Vouched == 0 || a.Term < p.Route.Vouched", "return false", "after accepting"},
	{
		"reuses a nonce", "wire/seal.go", "if original.seal.Imprint(frame) != original {",
		"(&Data{AckNow: !d.AckNow}).Put(scratch)\nif original.seal.Close(scratch, h, DataHeaderSize, payload) == 0 {", "two different frames",
	},
	{"keeps multicast filters", "fastpath/receive/session.go", "s.side.Wire.LeaveGroup(s.peer.Addr, s.terms.Group)", "", "multicast filters"},
	{"keeps no frames for the others", "fastpath/receive/stream.go", "s.kept.Add(s.received, &s.at(s.received).Frame)", "", "do not agree"},
	{"trusts a pass that lost a member", "fastpath/recovery/agreement.go", "if a.standing == doubtful {", "if false {", "do not agree|told of a gap"},
	{"resumes with a gap for all", "fastpath/receive/feed.go", "f.next, f.consumed = next, next", "_ = next", "told of a gap"},
	{"spins for want of a window", "fastpath/send/transmit.go", "if a.count == 0 {\n\t\t\ts.wake()", "if a.count >= 0 {\n\t\t\ts.wake()", "spins"},
	{"keeps quiet about a missed end", "fastpath/receive/ending.go", "s.reportLoss(e.Reason, e.Next)", "", "missed the end"},
	{"counts no loss", "fastpath/send/loss.go", "s.side.Counters.MessagesLost += l.count", "", "losses, and counted"},
	{"lets a stalled owner keep the room", "fastpath/memory/memory.go", "b.env.Now-turn.movedAt < b.env.LinkTolerance/2", "true", "has settled|progress"},
	{"denies a request that was sent", "internal/call/call.go", "passed && m.Sent < c.id", "passed && m.Consumed < c.id", "counts as not delivered"},
	{"gives a reply to another call", "internal/call/caller.go", "Uint64(message)]", "Uint64(message)|1]", "wrong reply"},
	{"applies what a snapshot covers", "internal/snapshot/backlog.go", "id >= next && ", "", "no publisher had|did not have"},
	{"follows a stray", "internal/snapshot/succession.go", "return p.hasSnapshots() || !f.hasSnapshots() || m.continues(p)", "return true", "no publisher had"},
	{"withdraws no name", "fastpath/receive/receiver.go", "side.Slow.Unlist(n.listing)", "", "the directory of"},
	{"tells names once", "slowpath/names.go", "if r.retry.Due(ns.Now, firstRetry, ns.Tick()) {", "if *r = (reader{ns.Self.Names.Version, control.Retry{At: control.Never}}); true {", "the directory of"},
	{"sends before a subscriber has joined", "fastpath/send/group.go", "g.arriving = mayBegin && g.waiveAbsent()", "g.state |= control.StateOpen", "with no report"},
	{"forgets a stream with its daemon", "fastpath/receive/ending.go", "(!s.durable() || passed(control.Linger*side.LinkTolerance))", "true", "again|repeat"},
	{"keeps nothing for a member that returns", "fastpath/send/membership.go", "m.reason == wire.ReasonRestarted && m.returns &&", "false &&", "no good reason"},
	{"shows what the last daemon had shown", "internal/handle/bookmarks.go", "b.hide(d, min(m.floor, d.End))", "", "again|repeat"},
	{"keeps no message for the next daemon", "internal/handle/journal.go", "id < first && len(b) > 0", "id <= first && len(b) > 0", "altered|has settled"},
	{"forgives before the mirror has caught up", "internal/snapshot/source.go", "settled > t.parts &&", "settled > 1 &&", "no mirror there"},
}

func TestEveryMutantStillHasItsPlace(t *testing.T) {
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) { m.overlay(t) })
	}
}

func TestMutants(t *testing.T) {
	const batches, batch = 8, 250
	if !*plant {
		t.Skip("needs -mutants")
	}
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			overlay, symptom := m.overlay(t), regexp.MustCompile(`-seed \d+ breaks a promise .*(`+m.symptom+`)`)
			var output []byte
			for first := 1; first < batches*batch; first += batch {
				var err error
				output, err = exec.CommandContext(t.Context(), "go", "test", "-overlay", overlay, "-vet=off", "-count=1", "-run=^TestSeeds$", ".",
					fmt.Sprint("-first=", first), fmt.Sprint("-seeds=", batch)).CombinedOutput()
				if caught := symptom.Find(output); err != nil && caught != nil {
					t.Logf("%s", caught)
					return
				}
			}
			t.Fatalf("not caught:\n%.2000s", output)
		})
	}
}

// overlay writes the mutated file, and returns the path of an overlay that uses it.
func (m mutant) overlay(t *testing.T) string {
	t.Helper()
	original, err := filepath.Abs(filepath.Join("..", "..", "..", m.file))
	if err != nil {
		t.Fatal(err)
	}
	source, err := os.ReadFile(original)
	if err != nil {
		t.Fatal(err)
	}
	if n := strings.Count(string(source), m.right); n != 1 {
		t.Fatalf("%s has %q %d times, not once: bring the mutant up to date", m.file, m.right, n)
	}
	dir := t.TempDir()
	mutated, overlay := filepath.Join(dir, "mutant.go"), filepath.Join(dir, "overlay.json")
	mapping, err := json.Marshal(map[string]any{"Replace": map[string]string{original: mutated}})
	if err := errors.Join(err,
		os.WriteFile(mutated, []byte(strings.Replace(string(source), m.right, m.wrong, 1)), 0o600),
		os.WriteFile(overlay, mapping, 0o600),
	); err != nil {
		t.Fatal(err)
	}
	return overlay
}
