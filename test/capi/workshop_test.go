// Package capi tests the C library as a user builds it and links with it.
package capi

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/midplane-net/midplane/test/internal/rig"
)

var strict = []string{"-Wall", "-Wextra", "-Wpedantic", "-Werror"}

// A workshop is a directory with the library in it.
type workshop string

func newWorkshop(t testing.TB) workshop {
	t.Helper()
	for _, tool := range []string{"make", "cc", "c++", "pkg-config"} {
		if _, err := exec.LookPath(tool); err != nil && os.Getenv("CI") == "" {
			t.Skipf("the C library's tests need %s", tool)
		}
	}
	dir := t.TempDir()
	rig.Run(t, "make", "-C", rig.Root(t), "lib", "LIB="+dir)
	t.Setenv("PKG_CONFIG_PATH", dir)
	return workshop(dir)
}

func (w workshop) path(name string) string { return filepath.Join(string(w), name) }

func (w workshop) compile(t testing.TB, source string, compiler ...string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "program")
	library := strings.Fields(rig.Run(t, "pkg-config", "--cflags", "--libs", "midplane"))
	rig.Run(t, compiler[0], slices.Concat(compiler[1:], strict, []string{"-O2", "-pthread", "-o", program, source}, library)...)
	return program
}
