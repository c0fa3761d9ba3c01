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
		return err
	})
})

// Midplanectl returns the path of the checkout's midplanectl.
func Midplanectl(t testing.TB) string {
	t.Helper()
	path, err := midplanectl()
	Must(t, err)
	return path
}

var midplanectl = sync.OnceValues(func() (string, error) {
	source, err := root()
	if err != nil {
		return "", err
	}
	return cached(fmt.Sprintf("%.8x", sha256.Sum256([]byte(source))), func(path string) error { return build(source, path) })
})

// cached has update bring a midplanectl in the user's cache up to date. The tests
// of each package are a process of their own: one builds, and the others find it done.
func cached(name string, update func(path string) error) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "midplane-test", name)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "midplanectl")
	if err = syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err == nil {
		err = update(path)
	}
	return path, errors.Join(err, lock.Close())
}

// build compiles as the packages do, so that the two share Go's build cache.
func build(source, path string) error {
	cmd := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-o", path, "./ctl/midplanectl")
	cmd.Dir, cmd.Env = source, append(os.Environ(), "CGO_ENABLED=0")
	_, err := output(cmd)
	return err
}

// output runs a tool, for as long as it takes.
func output(cmd *exec.Cmd) (string, error) {
	var complaints strings.Builder
	cmd.Stderr = &complaints
	text, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%v: %w\n%s", cmd.Args, err, &complaints)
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
