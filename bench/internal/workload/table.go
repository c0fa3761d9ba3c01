package workload

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"iter"
	"strings"
)

// A Step is what a table's worker is told to do next, on a line with a number. It says
// "done" after each.
type Step string

// The steps of a writer, and then those of a reader.
const (
	List  Step = "list"  // write the whole table, with that many entries revised
	Flush Step = "flush" // wait until that many other copies have all that is written

	Follow Step = "follow" // begin with nothing, and wait to be level with the writer
	Resume Step = "resume" // the same, but begin with all except that many entries
	Verify Step = "verify" // check every entry, of which that many are revised
)

// A Table is one worker's copy of a table, kept by some system. Nothing closes it.
type Table interface {
	// List writes the entries, each batch as one.
	List(batches iter.Seq[[]Entry]) error
	// Flush waits until that many other copies have all that is written.
	Flush(copies int) error

	// Follow replaces the copy with one that begins with the held entries, if any, and
	// waits until it is level with the writer's.
	Follow(held iter.Seq2[[]byte, []byte]) error
	// Len returns the number of entries in the copy.
	Len() (int, error)
	// Lookup returns the copy's value for the key of each entry, or nil if it has none.
	Lookup(entries []Entry) ([][]byte, error)
}

// A Notifier is a table that tells its application of each change.
type Notifier interface {
	// Changes returns how many it has told of since the last call.
	Changes() int
}

// ServeTable is the life of a table's worker. It returns when its commands end.
func ServeTable(job Job, table Table, commands io.Reader, output io.Writer) error {
	w := &worker{Job: job, commands: bufio.NewScanner(commands), output: bufio.NewWriter(output)}
	for word := Ready; ; word = Done {
		if err := w.say(word); err != nil || !w.commands.Scan() {
			return err
		}
		var step Step
		var number int
		if _, err := fmt.Sscan(w.commands.Text(), &step, &number); err != nil {
			return err
		}
		profile := job.Profile
		if name, wanted := strings.CutSuffix(profile, ".prof"); wanted {
			profile = fmt.Sprintf("%s-%s.prof", name, step)
		}
		if err := profiled(profile, func() error { return w.take(step, number, table) }); err != nil {
			return fmt.Errorf("%s: %w", step, err)
		}
	}
}

func (w *worker) take(step Step, number int, table Table) error {
	switch e := (edition{w.Entries, w.Size, number}); step {
	case List:
		return table.List(e.batches)
	case Flush:
		return table.Flush(number)
	case Follow:
		return table.Follow(nil)
	case Resume:
		return table.Follow(e.unrevised)
	case Verify:
		if notifier, ok := table.(Notifier); ok {
			w.note(changesLine, notifier.Changes())
		}
		return e.verify(table)
	default:
		return fmt.Errorf("no step is named %q", step)
	}
}

// verify counts first, so that a copy which was not complete has no time to become so.
func (e edition) verify(table Table) error {
	if count, err := table.Len(); err != nil {
		return err
	} else if count != e.entries {
		return fmt.Errorf("the copy has %d entries, want %d", count, e.entries)
	}
	for batch := range e.batches {
		values, err := table.Lookup(batch)
		if err != nil {
			return err
		}
		for i, want := range batch {
			if values[i] == nil || !bytes.Equal(values[i], want.Value) {
				return fmt.Errorf("key %x has the value %.48x, want %.48x", want.Key, values[i], want.Value)
			}
		}
	}
	return nil
}
