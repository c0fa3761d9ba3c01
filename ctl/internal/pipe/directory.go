package pipe

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/midplane-net/midplane"
)

// filesPerBatch is small, since each file waits for the disk, and a group drops
// a member that consumes nothing for long.
const filesPerBatch = 16

// ToDirectory returns a sink that makes a file of each message, and prints its
// path once it is on disk. A repeat has the same name as the original.
func ToDirectory(dir string, paths io.Writer) (Sink, error) {
	return Sink{filesPerBatch, func(batch []midplane.Message) error {
		var stored []byte
		for _, m := range batch {
			name := fmt.Sprintf("%v-%016x-%010d", m.From, m.Stream, m.ID)
			if m.Datagram { // these have no stream, and so no name of their own
				name = fmt.Sprintf("%v-datagram-%s", m.From, rand.Text())
			}
			if err := store(dir, name, m.Data); err != nil {
				return err
			}
			stored = fmt.Appendln(stored, filepath.Join(dir, name))
		}
		if err := syncDirectory(dir); err != nil {
			return err
		}
		_, err := paths.Write(stored)
		return err
	}}, makeDirectory(filepath.Clean(dir))
}

// store gives a file its name only once it is whole, so that neither a crash nor
// a repeat that fails leaves a part of a message under it.
func store(dir, name string, data []byte) error {
	draft := filepath.Join(dir, "."+rand.Text())
	file, err := os.Create(draft)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
		err = os.Rename(draft, filepath.Join(dir, name))
	}
	if err != nil {
		return errors.Join(err, os.Remove(draft))
	}
	return nil
}

// makeDirectory is like os.MkdirAll, but what it makes survives a power cut.
func makeDirectory(dir string) error {
	parent := filepath.Dir(dir)
	if _, err := os.Stat(dir); !errors.Is(err, os.ErrNotExist) || parent == dir {
		return os.MkdirAll(dir, 0o777) // for its verdict on what is there
	}
	if err := makeDirectory(parent); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	return syncDirectory(parent)
}

func syncDirectory(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
