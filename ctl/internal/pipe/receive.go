package pipe

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/midplane-net/midplane"
)

// batchSize spreads the cost of a write over many messages.
const batchSize = 4096

// A Sink has written all of a batch out when it returns nil.
type Sink func(batch []midplane.Message) error

// To returns a sink that writes each batch to w in one call.
func (f Format) To(w io.Writer) Sink {
	var stream []byte
	return func(batch []midplane.Message) error {
		stream = stream[:0]
		for i := range batch {
			stream = f.Append(stream, batch[i].Data)
		}
		_, err := w.Write(stream)
		return err
	}
}

// ToDirectory returns a sink that makes a file of each message, and prints its
// path once it is whole. A repeat has the same name as the original.
func ToDirectory(dir string, paths io.Writer) Sink {
	return func(batch []midplane.Message) error {
		for _, m := range batch {
			name := fmt.Sprintf("%v-%016x-%010d", m.From, m.Stream, m.ID)
			if m.Datagram { // these have no stream, and so no name of their own
				name = fmt.Sprintf("%v-datagram-%s", m.From, rand.Text())
			}
			path := filepath.Join(dir, name)
			if err := os.WriteFile(path, m.Data, 0o666); err != nil {
				return errors.Join(err, os.RemoveAll(path))
			}
			if _, err := fmt.Fprintln(paths, path); err != nil {
				return err
			}
		}
		return nil
	}
}

// Receive passes messages to the sink, and consumes each only after that. It
// takes exactly count of them, or has no end if count is negative.
func Receive(ctx context.Context, receiver *midplane.Receiver, sink Sink, count int, notify Notifier) error {
	batch := make([]midplane.Message, batchSize)
	for left := count; left != 0; {
		if left > 0 {
			batch = batch[:min(left, batchSize)]
		}
		n, err := receiver.Receive(ctx, batch)
		if _, gap := errors.AsType[*midplane.GapError](err); gap {
			notify("gap: %s", strings.TrimPrefix(err.Error(), "midplane: "))
			continue
		} else if err != nil {
			return err
		}
		reportDoubts(batch[:n], notify)
		if err := sink(batch[:n]); err != nil {
			return err
		}
		if err := receiver.Ack(batch[n-1]); err != nil {
			return err
		}
		if left > 0 {
			left -= n
		}
	}
	return nil
}

// reportDoubts tells of what the output itself cannot show.
func reportDoubts(batch []midplane.Message, notify Notifier) {
	for i := 0; i < len(batch); i++ {
		first := &batch[i]
		if first.NewSender {
			notify("%v now sends as the active of %v, in term %d", first.From, first.From.Node(), first.Term)
		}
		if !first.Repeat {
			continue
		}
		for i+1 < len(batch) && batch[i+1].Repeat && batch[i+1].Stream == first.Stream {
			i++
		}
		notify("messages %d to %d from %v may be repeats", first.ID, batch[i].ID, first.From)
	}
}
