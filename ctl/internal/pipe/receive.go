package pipe

import (
	"context"
	"io"

	"github.com/midplane-net/midplane"
)

// batchSize spreads the cost of a write over many messages.
const batchSize = 4096

// A Sink is where messages go.
type Sink struct {
	batchSize int
	// write has written all of a batch out when it returns nil.
	write func(batch []midplane.Message) error
}

// To returns a sink that writes each batch to w in one call. It passes each
// message that it has to quote to quoted.
func (f Format) To(w io.Writer, quoted func(*midplane.Message)) Sink {
	var stream []byte
	return Sink{batchSize, func(batch []midplane.Message) error {
		stream = stream[:0]
		for i := range batch {
			var changed bool
			if stream, changed = f.Append(stream, batch[i].Data); changed {
				quoted(&batch[i])
			}
		}
		_, err := w.Write(stream)
		return err
	}}
}

// Receive passes messages to the sink, and consumes each only after that. It
// takes exactly count of them, or has no end if count is negative. It passes each
// gap or end to goOn, and returns the first that it is not to go on after.
func Receive(ctx context.Context, receiver *midplane.Receiver, sink Sink, count int, notify Notifier, goOn func(notice error) bool) error {
	batch := make([]midplane.Message, sink.batchSize)
	for left := count; left != 0; {
		if left > 0 {
			batch = batch[:min(left, len(batch))]
		}
		n, err := receiver.Receive(ctx, batch)
		if midplane.IsNotice(err) && goOn(err) {
			continue
		} else if err != nil {
			return err
		}
		reportDoubts(batch[:n], notify)
		if err := sink.write(batch[:n]); err != nil {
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
