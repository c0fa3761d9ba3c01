package cli

import (
	"os"
	"syscall"
	"testing"

	"github.com/midplane-net/midplane/test/internal/rig"
)

func TestADaemonStopsThoughItsKeyFileBlocks(t *testing.T) {
	c := newLab(t, "1.1.1")
	key := c.Path("chassis.key")
	rig.Must(t, os.Remove(key))
	rig.Must(t, syscall.Mkfifo(key, 0o600))
	c.Do("reload", "1.1.1")
	silent, err := os.OpenFile(key, os.O_WRONLY, 0) // once the daemon has opened it
	rig.Must(t, err)
	defer func() { _ = silent.Close() }()
	c.Do("stop", "1.1.1")
}
