package main

import (
	"bufio"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/midplane-net/midplane/internal/lab/labtest"
)

var strict = []string{"-Wall", "-Wextra", "-Wpedantic", "-Werror"}

func run(t testing.TB, name string, args ...string) string {
	t.Helper()
	var complaints strings.Builder
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Stderr = &complaints
	output, err := cmd.Output()
	if err != nil {
		t.Errorf("%v: %v\n%s", cmd.Args, err, &complaints)
	}
	return string(output)
}

// must is like run, and ends the test if it has failed.
func must(t testing.TB, name string, args ...string) string {
	t.Helper()
	output := run(t, name, args...)
	if t.Failed() {
		t.FailNow()
	}
	return output
}

// A workshop is a directory with the library in it, built as a user builds it.
type workshop string

func newWorkshop(t testing.TB) workshop {
	t.Helper()
	for _, tool := range []string{"make", "cc", "c++", "pkg-config"} {
		if _, err := exec.LookPath(tool); err != nil && os.Getenv("CI") == "" {
			t.Skipf("the C library's tests need %s", tool)
		}
	}
	dir := t.TempDir()
	must(t, "make", "-C", "..", "lib", "LIB="+dir)
	t.Setenv("PKG_CONFIG_PATH", dir)
	return workshop(dir)
}

func (w workshop) path(name string) string { return filepath.Join(string(w), name) }

func (w workshop) socket(card string) string { return w.path("lab/" + card + ".sock") }

func (w workshop) compile(t testing.TB, source string, compiler ...string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "program")
	library := strings.Fields(must(t, "pkg-config", "--cflags", "--libs", "midplane"))
	must(t, compiler[0], slices.Concat(compiler[1:], strict, []string{"-O2", "-pthread", "-o", program, source}, library)...)
	return program
}

// startLab runs a daemon for each card until the test ends.
func (w workshop) startLab(t testing.TB, cards string) {
	t.Helper()
	labtest.Require(t)
	must(t, "go", "build", "-buildvcs=false", "-o", w.path("midplanectl"), "../ctl/midplanectl")
	holder := exec.Command(w.path("midplanectl"), "lab", "up", "--foreground", "--dir", w.path("lab"), "--cards", cards,
		"--", "--link-tolerance=3s", "--hang-timeout=3s", "--switchover-timeout=10s") // for a busy machine
	holder.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	stderr, err := holder.StderrPipe()
	if err := errors.Join(err, holder.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := errors.Join(holder.Process.Signal(os.Interrupt), holder.Wait()); err != nil {
			t.Errorf("take the lab down: %v", err)
		}
	})
	if line, err := bufio.NewReader(stderr).ReadString('\n'); !strings.Contains(line, "the lab is up") {
		t.Fatalf("the lab did not come up: %s (%v)", line, err)
	}
}
