package midplane

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/midplane-net/midplane/wire"
)

// A Key is the secret that all processors of a chassis share. Only its holders
// can read a message, deliver one, or change a role.
//
// Packages fmt, slog and json show it as "(secret key)"; store it with
// [WriteKeyFile]. Only in an unexported field, whose methods fmt cannot call, does
// it need a pointer to hide it, as does a [Config] that holds it.
type Key = wire.Key

// NewKey returns a random key.
func NewKey() (key Key) {
	rand.Read(key[:])
	return key
}

// WriteKeyFile stores a key as hexadecimal in a new file that only its owner
// can read. It never replaces a file.
func WriteKeyFile(path string, key Key) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return fmt.Errorf("midplane: write the key: %w", err)
	}
	_, err = io.WriteString(file, hex.EncodeToString(key[:])+"\n")
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return fmt.Errorf("midplane: write the key: %w", errors.Join(err, os.Remove(path)))
	}
	return nil
}

// ReadKeyFile reads what [WriteKeyFile] wrote. It refuses a file that anyone
// but its owner can read or write.
func ReadKeyFile(path string) (key Key, err error) {
	file, err := os.Open(path)
	if _, isKey := parseKey([]byte(filepath.Base(path))); err != nil && isKey {
		return key, fmt.Errorf("midplane: read the key: %w; give the path of a key file, and not the key itself", errors.Unwrap(err))
	} else if err != nil {
		return key, fmt.Errorf("midplane: read the key: %w; copy the chassis's key there, or make one with midplanectl keygen", err)
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return key, fmt.Errorf("midplane: read the key: %w", err)
	}
	text, err := io.ReadAll(io.LimitReader(file, 1024))
	if err != nil {
		return key, fmt.Errorf("midplane: read the key: %w", err)
	}
	if mode := info.Mode().Perm(); mode&0o077 != 0 {
		return key, fmt.Errorf("midplane: others can use the key file %s (mode %04o): run chmod 600 on it", path, mode)
	}
	key, ok := parseKey(text)
	if !ok {
		return key, fmt.Errorf("midplane: %s is no key file: it must hold 64 hexadecimal digits, as midplanectl keygen writes", path)
	}
	return key, nil
}

func parseKey(text []byte) (key Key, ok bool) {
	raw, err := hex.AppendDecode(nil, bytes.Trim(text, "\ufeff \t\r\n"))
	if err != nil || len(raw) != len(key) {
		return key, false
	}
	return Key(raw), true
}
