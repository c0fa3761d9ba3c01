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

// A ledger tells the next daemon on a socket which applications are critical,
// since a dead one cannot. It is a directory beside the socket, with an empty
// file for each name.
type ledger string

func ledgerOf(socket string) ledger { return ledger(socket + ".critical") }

func (l ledger) path(name string) string {
	return filepath.Join(string(l), hex.EncodeToString([]byte(name)))
}

// abstract reports whether the socket has no directory to keep a ledger in.
func (l ledger) abstract() bool { return strings.HasPrefix(string(l), "@") }

// check refuses a ledger that another user has made, since its names move roles.
func (l ledger) check() error {
	info, err := os.Lstat(string(l))
	if err != nil {
		return err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); !ok || !info.IsDir() || !(identity{uid: int(stat.Uid)}).privileged() {
		return fmt.Errorf("%s is not a directory of the daemon's user: remove it", l)
	}
	return nil
}

func (l ledger) names() (names []string, err error) {
	if l.abstract() {
		return nil, nil
	}
	if err := l.check(); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(string(l))
	for _, entry := range entries {
		if name, err := hex.DecodeString(entry.Name()); err == nil {
			names = append(names, string(name))
		}
	}
	return names, err
}

func (l ledger) add(name string) error {
	if l.abstract() {
		return errors.New("the socket is abstract: serve on a file's path")
	}
	if err := os.Mkdir(string(l), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := l.check(); err != nil {
		return err
	}
	return os.WriteFile(l.path(name), nil, 0o600)
}

// remove errs on the safe side: a name that stays only keeps the role away.
func (l ledger) remove(name string) {
	_ = os.Remove(l.path(name))
	_ = os.Remove(string(l)) // unless it has others
}
