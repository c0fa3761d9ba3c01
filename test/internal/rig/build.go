package rig

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// Root returns the top of the checkout.
func Root(t testing.TB) string {
	t.Helper()
	dir, err := root()
	Must(t, err)
	return dir
}

var root = sync.OnceValues(func() (string, error) {
	module, err := output(exec.Command("go", "env", "GOMOD"))
	if err != nil {
		return "", err
	}
	// go test keeps a result until something that the test has opened changes,
	// and does not see what the test's children read.
	dir := filepath.Dir(module)
	return dir, filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && entry.Name() == ".git" {
			return fs.SkipDir
		}
		return nil // what cannot be read is no source
	})
})

// Commit returns a folder with the files of an earlier commit. It skips the test
// if the clone lacks that, but fails where CI is set, since a skip would go unseen.
func Commit(t testing.TB, id string) string {
	t.Helper()
	if _, err := output(exec.Command("git", "-C", Root(t), "cat-file", "-e", id+"^{commit}")); err != nil {
		stop := t.Skipf
		if os.Getenv("CI") != "" {
			stop = t.Fatalf
		}
		stop("this test needs commit %s, which git fetch --unshallow brings: %v", id, err)
	}
	source := Root(t)
	return cached(t, id, "source", func(path string) error {
		if _, err := os.Stat(path); err == nil {
			return nil
		}
		const extract = `git -C "$1" archive -o "$3.tar" "$2"; mkdir -p "$3.part"; tar -xf "$3.tar" -C "$3.part"; mv "$3.part" "$3"; rm "$3.tar"`
		_, err := output(exec.Command("sh", "-ec", extract, "sh", source, id, path))
		return err
	})
}

// Midplanectl returns the path of the checkout's midplanectl.
func Midplanectl(t testing.TB) string {
	t.Helper()
	return Build(t, Root(t), "./ctl/midplanectl")
}

// Build returns the path of a program that is built with the midplane in source.
// It compiles as the packages do, so that the two share Go's build cache.
func Build(t testing.TB, source, program string) string {
	t.Helper()
	folder := fmt.Sprintf("%.8x", sha256.Sum256([]byte(source+" "+program)))
	return cached(t, folder, strings.TrimSuffix(filepath.Base(program), ".go"), func(path string) error {
		cmd := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-o", path, program)
		cmd.Dir, cmd.Env = source, append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
		_, err := output(cmd)
		return err
	})
}

// updates has a function for each path in the cache, which updates it only once.
var updates sync.Map

// cached returns a path in the user's cache, which update has brought up to date.
// The tests of each package are a process of their own: one does the work, and the
// others find it done.
func cached(t testing.TB, folder, name string, update func(path string) error) string {
	t.Helper()
	cache, err := os.UserCacheDir()
	Must(t, err)
	path := filepath.Join(cache, "midplane-test", folder, name)
	once, _ := updates.LoadOrStore(path, sync.OnceValue(func() error {
		return whileLocked(filepath.Dir(path), func() error { return update(path) })
	}))
	Must(t, once.(func() error)())
	return path
}

func whileLocked(dir string, f func() error) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return err
	}
	if err = syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err == nil {
		err = f()
	}
	return errors.Join(err, lock.Close())
}

// output runs a tool, for as long as it takes.
func output(cmd *exec.Cmd) (string, error) {
	var complaints strings.Builder
	cmd.Stderr = &complaints
	text, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%v: %w\n%s%.2000s", cmd.Args, err, &complaints, text)
	}
	return strings.TrimSpace(string(text)), nil
}

// Run runs a tool to its successful end, for as long as it takes, and returns
// what it printed.
func Run(t testing.TB, tool string, args ...string) string {
	t.Helper()
	text, err := output(exec.CommandContext(t.Context(), tool, args...))
	Must(t, err)
	return text
}

// Nobody is the id of the user and the group with no privileges.
const Nobody = 65534

// Unprivileged returns a command that runs midplanectl as Nobody, if the test is root.
func Unprivileged(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	reachable := filepath.Join(TempDir(t), "midplanectl")
	Run(t, "install", Midplanectl(t), reachable) // a file that this process wrote could be busy in a child
	cmd := exec.Command(reachable, args...)
	if os.Getuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: Nobody, Gid: Nobody}}
	}
	return cmd
}
