package ipc

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// A criticalDir tells the next daemon on a socket which applications are critical,
// since a dead one cannot. It is a directory beside the socket, with an empty
// file for each name.
type criticalDir string

func criticalDirOf(socket string) criticalDir { return criticalDir(socket + ".critical") }

func (d criticalDir) path(name string) string {
	return filepath.Join(string(d), hex.EncodeToString([]byte(name)))
}

// abstract reports whether the socket has no place in the file system.
func (d criticalDir) abstract() bool { return strings.HasPrefix(string(d), "@") }

// check refuses a directory that another user has made, since its names move roles.
func (d criticalDir) check() error {
	info, err := os.Lstat(string(d))
	if err != nil {
		return err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); !ok || !info.IsDir() || !(identity{uid: int(stat.Uid)}).privileged() {
		return fmt.Errorf("%s is not a directory of the daemon's user: remove it", d)
	}
	return nil
}

func (d criticalDir) names() (names []string, err error) {
	if d.abstract() {
		return nil, nil
	}
	if err := d.check(); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(string(d))
	for _, entry := range entries {
		if name, err := hex.DecodeString(entry.Name()); err == nil {
			names = append(names, string(name))
		}
	}
	return names, err
}

func (d criticalDir) add(name string) error {
	if d.abstract() {
		return errors.New("the socket is abstract: serve on a file's path")
	}
	if err := os.Mkdir(string(d), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := d.check(); err != nil {
		return err
	}
	return os.WriteFile(d.path(name), nil, 0o600)
}

// remove errs on the safe side: a name that stays only keeps the role away.
func (d criticalDir) remove(name string) {
	_ = os.Remove(d.path(name))
	_ = os.Remove(string(d)) // unless it has others
}
