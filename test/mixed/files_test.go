package mixed

import (
	"encoding/hex"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/test/internal/rig"
)

// releaseFiles copies what the release wrote, since git does not keep a key's mode.
func releaseFiles(t *testing.T) (path func(name string) string) {
	dir := t.TempDir()
	rig.Must(t, os.CopyFS(dir, os.DirFS("testdata")))
	rig.Must(t, os.Chmod(filepath.Join(dir, "chassis.key"), 0o600))
	return func(name string) string { return filepath.Join(dir, name) }
}

// byRelease returns what the release's midplanectl prints.
func byRelease(t *testing.T, args ...string) string {
	return rig.Run(t, rig.Build(t, rig.Commit(t, release), "./ctl/midplanectl"), args...) + "\n"
}

func TestTheReleasesKeyIsRead(t *testing.T) {
	path := releaseFiles(t)("chassis.key")
	text, err := os.ReadFile(path)
	rig.Must(t, err)
	key, err := midplane.ReadKeyFile(path)
	rig.Must(t, err)
	rig.Same(t, hex.EncodeToString(key[:])+"\n", string(text))
}

func TestTheReleasesConfigurationsAreRead(t *testing.T) {
	path := releaseFiles(t)
	for _, name := range []string{"card.toml", "settings.toml"} {
		rig.Same(t, rig.Start(t, "config", "check", path(name)).Exits(0), byRelease(t, "config", "check", path(name)))
	}

	c := rig.NewLab(t, first, "--bare")
	rig.Run(t, "cp", path("chassis.key"), path("card.toml"), c.Dir)
	c.On(first, "run", "--config", c.Path("card.toml")).AwaitComplaint("ready")
	rig.Contains(t, c.On(first, "status").Exits(0), first, "eth0")
}

func TestTheReleasesCaptureIsDecodedWhole(t *testing.T) {
	path := releaseFiles(t)
	args := []string{"decode", path("capture.pcapng"), "--key", path("chassis.key"), "--full", "--probes"}
	text := rig.Start(t, args...).Exits(0)
	rig.Contains(t, text, `"10.0.0.0/8"`, `999,1000"`, `"10.1.0.0/16"`, `"fan 3 stopped"`, `"41 degrees"`, `hello"`, `HELLO"`)

	// Records may gain fields, and fields new names, but every value must be there.
	got, want := strings.Split(text, "\n"), strings.Split(byRelease(t, args...), "\n")
	if len(got) != len(want) {
		t.Fatalf("got %d lines, want %d", len(got), len(want))
	}
	value, failure := regexp.MustCompile(`[= ]"(\\.|[^"\\])*"|=[^ ,]+|^\S+ eth0 \S+  \S+`), regexp.MustCompile(`bytes \[`)
	for i, line := range got {
		values := value.FindAllString(line, -1)
		missing := slices.DeleteFunc(value.FindAllString(want[i], -1), func(v string) bool { return slices.Contains(values, v) })
		if len(missing) > 0 || failure.MatchString(line) {
			t.Fatalf("line %d lacks %q, or is not authentic:\n%s\nThe release says:\n%s", i+1, missing, line, want[i])
		}
	}
}
