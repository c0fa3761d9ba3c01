// Package rig runs real processes for the tests.
//
// A [Process] is one run of a program. A [Lab] is a chassis of daemons that
// midplanectl holds, as a user would have it. A [Journal] has a checker follow
// what long-lived processes report.
package rig

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

// Patience is reached only by a step that is stuck, however busy the machine.
const Patience = time.Minute

// Eventually waits for a condition.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	if !poll(Patience, done) {
		t.Fatalf("gave up waiting for %s", what)
	}
}

// poll asks less often as the wait goes on, since asking may start a process.
func poll(patience time.Duration, done func() bool) bool {
	for start := time.Now(); !done(); {
		waited := time.Since(start)
		if waited > patience {
			return false
		}
		time.Sleep(min(time.Millisecond+waited/16, 50*time.Millisecond))
	}
	return true
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Contains checks that the text has every part.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%.4000s", part, text)
		}
	}
}

// Same compares texts of any length, and shows where they part.
func Same(t testing.TB, got, want string) {
	t.Helper()
	if got == want {
		return
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	t.Errorf("got %d bytes, want %d; from byte %d got %.40q, want %.40q", len(got), len(want), at, got[at:], want[at:])
}

// Numbers returns the lines from first to last.
func Numbers(first, last int) string {
	var b strings.Builder
	for n := first; n <= last; n++ {
		fmt.Fprintln(&b, n)
	}
	return b.String()
}

// TempDir returns a directory that any user can reach, and that leaves room in a
// socket's path, which a test's name would not.
func TempDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "midplane") //nolint:usetesting // see above
	Must(t, err)
	t.Cleanup(func() { Must(t, os.RemoveAll(dir)) })
	Must(t, os.Chmod(dir, 0o755))
	return dir
}
