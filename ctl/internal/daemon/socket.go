package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/midplane-net/midplane/ctl/internal/config"
)

// listen makes the clients' socket. It starts out private, so that nobody
// connects before its group and mode are set.
func listen(settings *config.Settings) (*net.UnixListener, error) {
	path := settings.Socket
	if strings.HasPrefix(path, "@") {
		return nil, fmt.Errorf("%s is an abstract socket, which has no permissions: give a file's path", path)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, fmt.Errorf("make the socket's directory: %w; run as root, or choose another --socket", err)
	}
	if err := removeStale(path); err != nil {
		return nil, err
	}
	private := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) (err error) {
		return errors.Join(conn.Control(func(fd uintptr) { err = syscall.Fchmod(int(fd), 0o600) }), err)
	}}
	listener, err := private.Listen(context.Background(), "unix", path)
	if err != nil {
		return nil, fmt.Errorf("%w; run as root, or choose another --socket", err)
	}
	if err := errors.Join(os.Chown(path, -1, settings.SocketGroup), os.Chmod(path, settings.SocketMode)); err != nil {
		return nil, errors.Join(fmt.Errorf("set the socket's group and mode: %w", err), listener.Close())
	}
	return listener.(*net.UnixListener), nil
}

// removeStale removes the socket of a daemon that died, and nothing else.
func removeStale(path string) error {
	info, err := os.Lstat(path)
	if err != nil {
		return nil // binding will say what is wrong, if anything is
	}
	if info.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("%s exists and is not a socket: move it, or choose another --socket", path)
	}
	switch conn, err := net.Dial("unix", path); {
	case err == nil:
		return errors.Join(fmt.Errorf("a daemon already listens at %s: stop it, or choose another --socket", path), conn.Close())
	case !errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("%s may be in use: %w", path, err)
	}
	return os.Remove(path)
}
