// Package mutant plants bugs in the product, to show that a seeded test catches them.
package mutant

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/midplane-net/midplane/test/internal/rig"
)

var plant = flag.Bool("mutants", false, "plant bugs, and expect the first seeds to catch each")

// A Bug is planted by replacing the only occurrence of some text.
type Bug struct {
	name, file, right, wrong string
	symptom                  string
}

// New returns a bug in a file of the checkout. Symptom matches what the check that must catch it says.
func New(name, file, right, wrong, symptom string) Bug { return Bug{name, file, right, wrong, symptom} }

// CheckPlaces fails for a bug whose text has changed.
func CheckPlaces(t *testing.T, bugs []Bug) {
	for _, b := range bugs {
		t.Run(b.name, func(t *testing.T) { b.overlay(t) })
	}
}

// Hunt expects this package's TestSeeds to catch each bug, within some batches of seeds.
// That takes -first and -seeds, and says "seed N breaks a promise".
func Hunt(t *testing.T, bugs []Bug, batches, batch int, flags ...string) {
	if !*plant {
		t.Skip("needs -mutants")
	}
	for _, b := range bugs {
		t.Run(b.name, func(t *testing.T) {
			overlay, symptom := b.overlay(t), regexp.MustCompile(`seed \d+ breaks a promise.*(`+b.symptom+`)`)
			var output []byte
			for first := 1; first < batches*batch; first += batch {
				args := []string{"test", "-overlay", overlay, "-vet=off", "-count=1", "-run=^TestSeeds$", ".", fmt.Sprint("-first=", first), fmt.Sprint("-seeds=", batch)}
				var err error
				output, err = exec.CommandContext(t.Context(), "go", append(args, flags...)...).CombinedOutput()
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
func (b Bug) overlay(t *testing.T) string {
	t.Helper()
	original := filepath.Join(rig.Root(t), b.file)
	source, err := os.ReadFile(original)
	rig.Must(t, err)
	if n := strings.Count(string(source), b.right); n != 1 {
		t.Fatalf("%s has %q %d times, not once: bring the mutant up to date", b.file, b.right, n)
	}
	dir := t.TempDir()
	mutated, overlay := filepath.Join(dir, "mutant.go"), filepath.Join(dir, "overlay.json")
	mapping, err := json.Marshal(map[string]any{"Replace": map[string]string{original: mutated}})
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(mutated, []byte(strings.Replace(string(source), b.right, b.wrong, 1)), 0o600))
	rig.Must(t, os.WriteFile(overlay, mapping, 0o600))
	return overlay
}
