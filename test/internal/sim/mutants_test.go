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
	{"acknowledges before consuming", "fastpath/tap.go", "mark = min(mark, t.consumed)", "mark = min(mark, t.next)", "neither consumed nor reported|with no report"},
	{"flags no repeat after a crash", "fastpath/admit.go", "mark.Seen = max(mark.Seen, j.Sent)", "", "repeat with no flag"},
	{"forgets the mate's marks", "slowpath/switchover.go", "s.Fast.Inherit(h.Marks)", "", "repeat for no good reason"},
	{"hides gaps", "fastpath/tap.go", "t.push(&gap, storage{})", "t.next = gap.End", "not told that it missed"},
	{"compares numbers across a wrap", "wire/frame.go", "return int64(s-other) < 0", "return s < other", "has settled|panic|no good reason"},
	{"ignores the witnesses", "slowpath/matewatch.go", "w.prober.silent() && w.nobodyHears()", "w.prober.silent()", "took over for no good reason"},
	{"carries on after a long pause", "slowpath/election.go", "pause >= e.leaseTime() &&", "pause < 0 &&", "after a long pause"},
	{"accepts a deposed active", "internal/control/directory.go", "return p.Route.Vouched == 0 || a.Term < p.Route.Vouched", "return false", "after accepting"},
	{"reuses a nonce", "fastpath/transmit.go", "s.replay.takeFrame(seg)\n\t\ts.seal(", "seg.header.AckNow = true\n\t\ts.replay.takeFrame(seg)\n\t\ts.seal(", "two different frames"},
	{"keeps multicast filters", "fastpath/admit.go", "in.path.Wire.LeaveGroup(in.peer.Addr, in.group)", "", "multicast filters"},
	{"keeps no frames for the others", "fastpath/inbound.go", "in.retain(in.window.At(i))", "", "do not agree"},
	{"trusts a pass that lost a member", "fastpath/salvage.go", "if s.doubtful {", "if false {", "do not agree|told of a gap"},
	{"resumes with a gap for all", "fastpath/resume.go", "t.next, t.consumed = h.next, h.next", "", "told of a gap"},
	{"spins for want of a window", "fastpath/transmit.go", "if a.count == 0 {\n\t\t\ts.wake()", "if a.count >= 0 {\n\t\t\ts.wake()", "spins"},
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
