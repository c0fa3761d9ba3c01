package tableio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/pipe"
	"github.com/midplane-net/midplane/table"
)

// Serve holds a table until ctx ends, and while this processor is active writes what the
// input says. It tells of each line that it rejects, goes on, and returns their number.
func Serve(ctx context.Context, node *midplane.Node, name string, input io.Reader, notify pipe.Notifier) (rejected int64, err error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	reigns := make(chan reign)
	f := &feed{input: input, notify: notify, reigns: reigns}
	go f.run() // not waited for, since nothing interrupts a read
	defer close(reigns)
	err = table.Serve(ctx, node, name, func(ctx context.Context, w *table.Writer) error {
		select {
		case reigns <- reign{ctx, w}:
		case <-ctx.Done():
		}
		return nil
	})
	return f.rejected.Load(), err
}

// A reign is one time as active. Its context ends with the role.
type reign struct {
	ctx    context.Context
	writer *table.Writer
}

func (r reign) lasts() bool { return r.writer != nil && r.ctx.Err() == nil }

// A feed takes the input through every reign. What it has read when one ends waits for the next.
type feed struct {
	input    io.Reader
	notify   pipe.Notifier
	reigns   <-chan reign
	rejected atomic.Int64

	reign   reign
	number  int      // of the line in hand
	listing *listing // between begin and end
}

type listing struct {
	*table.Listing
	began int
	// flaw is why it may lack an entry that the source has, and so must delete nothing.
	flaw error
}

var errServed = errors.New("the table is no longer served")

func (f *feed) run() {
	for text, err := range lines(f) {
		if f.number++; err == nil {
			err = f.take(text)
		}
		if errors.Is(err, errServed) {
			return
		} else if err != nil {
			f.rejected.Add(1)
			f.notify("line %d: %v", f.number, err)
			f.spoil(fmt.Errorf("line %d was rejected", f.number))
		}
	}
	if f.listing != nil {
		f.notify("the input ends within the listing from line %d, which deletes nothing", f.listing.began)
	}
}

// Read reads the input only during a reign.
func (f *feed) Read(p []byte) (int, error) {
	for {
		if err := f.awaitReign(); err != nil {
			return 0, err
		}
		if awaitInput(f.input); f.reign.lasts() {
			return f.input.Read(p)
		}
	}
}

func (f *feed) awaitReign() error {
	for !f.reign.lasts() {
		f.spoil(errors.New("this processor has not been the writer throughout"))
		if f.reign = <-f.reigns; f.reign.writer == nil { // it is closed
			return errServed
		}
	}
	return nil
}

func (f *feed) spoil(flaw error) {
	if f.listing != nil {
		f.listing.flaw = cmp.Or(f.listing.flaw, flaw)
	}
}

// take carries a line out, in the first reign that lasts long enough.
func (f *feed) take(text []byte) error {
	l, err := parse(text)
	if err != nil {
		return err
	}
	for ; ; f.reign = (reign{}) {
		if err := f.awaitReign(); err != nil {
			return err
		}
		if done, err := f.try(l); done {
			return err
		}
	}
}

// try is not done if the reign has ended.
func (f *feed) try(l line) (done bool, _ error) {
	switch l.verb {
	case put, remove:
		err := f.reign.writer.Write(l.change)
		return err == nil || errors.Is(err, midplane.ErrTooLarge) || errors.Is(err, midplane.ErrLimit), err
	case begin:
		f.listing = &listing{Listing: f.reign.writer.List(), began: f.number}
	case end:
		return true, f.endListing()
	default:
	}
	return true, nil
}

func (f *feed) endListing() error {
	l := f.listing
	if f.listing = nil; l == nil {
		return errors.New("end without begin")
	}
	if l.flaw == nil {
		l.flaw = l.Done()
	}
	if l.flaw != nil {
		return fmt.Errorf("the listing from line %d deletes nothing: %w", l.began, l.flaw)
	}
	return nil
}
