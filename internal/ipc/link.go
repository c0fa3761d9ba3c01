package ipc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/midplane-net/midplane/internal/control"
)

// patience is how many seconds a client waits for a daemon that is silent or
// away. It counts ticks, since it may have been the one that was stopped.
const patience = 10

var (
	errSilent    = fmt.Errorf("midplane: the daemon has not answered for %d s: it may be stopped", patience)
	errVersion   = errors.New("build both from one release")
	errNoFiles   = errors.New("midplane: the daemon's descriptors did not arrive: raise this process's limit on open files")
	errDismissed = fmt.Errorf("%w: it overwrote memory that they share, or sent a malformed call", control.ErrEvicted)
)

// A link is the client's end of one connection.
type link struct {
	greeting
	conn    *net.UnixConn
	memory  *region
	board   *board
	bell    *doorbell
	ctx     context.Context // its cause is why the link has ended
	end     context.CancelCauseFunc
	running sync.WaitGroup
	writing sync.Mutex

	// eventBase is added to the numbers of this daemon's events.
	eventBase uint64

	sentAt   atomic.Int64 // of the last sender's kick; zero after a wait
	spinning atomic.Bool
	silent   atomic.Bool // a call has run out of patience, and nothing has come since

	mu       sync.Mutex
	lastCall uint64
	pending  map[uint64]chan *reply
	waiters  map[slot]*waiter
}

// connect returns a link that lasts until ctx ends, and then must be waited for.
func connect(ctx context.Context, socket string, runTask func(*link, *task)) (*link, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w: %w: run as a member of the socket's group", control.ErrPermission, err)
	} else if err != nil {
		return nil, fmt.Errorf("midplane: no daemon: %w: start midplanectl run, or name its socket", err)
	}
	l := &link{conn: conn, pending: map[uint64]chan *reply{}, waiters: map[slot]*waiter{}}
	l.ctx, l.end = context.WithCancelCause(ctx)
	l.running.Go(func() {
		<-l.ctx.Done()
		_ = conn.Close()
	})
	if err := l.greet(); err != nil {
		l.end(err)
		return nil, l.wait()
	}
	l.running.Go(l.relayWakes)
	l.running.Go(func() { l.readReplies(runTask) })
	return l, nil
}

func (l *link) greet() error {
	_ = l.conn.SetReadDeadline(time.Now().Add(patience * time.Second)) // the read fails if this does
	r, err := readReply(l.conn)
	if err != nil {
		return fmt.Errorf("midplane: no greeting from the daemon: %w", err)
	}
	defer closeFiles(r.files)
	if err := r.decode(&l.greeting); err != nil {
		return err
	}
	if l.Version != version {
		return fmt.Errorf("midplane: the daemon speaks version %d and this program %d: %w", l.Version, version, errVersion)
	}
	if len(r.files) != 2 {
		return errNoFiles
	}
	if l.memory, err = mapRegion(r.files[0], boardSize); err != nil {
		return err
	}
	l.board = l.memory.board()
	if l.bell, err = openDoorbell(r.files[1]); err != nil {
		return err
	}
	return l.conn.SetReadDeadline(time.Time{})
}

// wait returns why the link has ended, once it has, and frees it.
func (l *link) wait() error {
	<-l.ctx.Done()
	if l.bell != nil {
		l.bell.close()
	}
	l.running.Wait()
	if l.memory != nil {
		l.memory.detach(nil)
	}
	return context.Cause(l.ctx)
}

// broke ends a link on which a read or a write has failed.
func (l *link) broke() {
	switch l.board.dismissal.Load() {
	case evicted:
		l.end(control.ErrEvicted)
	case brokeRules:
		l.end(errDismissed)
	default:
		l.end(control.ErrDaemonRestarted)
	}
}

func (l *link) relayWakes() {
	defer l.broke()
	var posted []slot
	for l.ctx.Err() == nil && l.board.wakes.await(l.bell) == nil {
		posted = l.board.wakes.collect(posted[:0])
		l.mu.Lock()
		for _, at := range posted {
			if w := l.waiters[at]; w != nil {
				w.Wake()
			}
		}
		l.mu.Unlock()
	}
}

func (l *link) readReplies(runTask func(*link, *task)) {
	defer l.broke()
	for {
		r, err := readReply(l.conn)
		l.silent.Store(false)
		switch {
		case err != nil:
			return
		case r.Task != nil:
			go runTask(l, r.Task) // Close does not wait for it, since a hook may be what calls Close
		case !l.deliver(r):
			l.discard(r)
		}
	}
}

func (l *link) deliver(r *reply) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	answer, awaited := l.pending[r.ID]
	if awaited {
		answer <- r
		delete(l.pending, r.ID)
	}
	return awaited
}

// discard undoes what a reply brought that nobody wants any more.
func (l *link) discard(r *reply) {
	closeFiles(r.files)
	if r.Handle != 0 {
		go l.tell(request{Call: "close", Handle: r.Handle}) // the reader must not wait for a write
	}
}

// tell sends a request, and waits for no reply.
func (l *link) tell(r request) {
	l.writing.Lock()
	defer l.writing.Unlock()
	// Enough calls to a daemon that is stopped fill the socket.
	if l.conn.SetWriteDeadline(time.Now().Add(patience*time.Second)) != nil || writeMessage(l.conn, r) != nil {
		l.broke()
	}
}

// exchange sends a request and returns its reply. Unless the call is one that
// waits, it gives up on a silent daemon.
func (l *link) exchange(ctx context.Context, r request) (*reply, error) {
	answer := make(chan *reply, 1)
	l.mu.Lock()
	l.lastCall++
	r.ID, l.pending[l.lastCall] = l.lastCall, answer
	l.mu.Unlock()
	l.tell(r)

	var ticks <-chan time.Time
	if !calls[r.Call].waits {
		ticks = time.Tick(time.Second)
	}
	var err error
	for left := patience; err == nil; {
		select {
		case reply := <-answer:
			return reply, nil
		case <-l.ctx.Done():
			err = context.Cause(l.ctx)
		case <-ctx.Done():
			err = ctx.Err()
			l.tell(request{Call: "cancel", Number: r.ID})
		case <-ticks:
			if left--; left == 0 || l.silent.Load() {
				l.silent.Store(true)
				err = errSilent
			}
		}
	}
	l.mu.Lock()
	delete(l.pending, r.ID)
	l.mu.Unlock()
	if len(answer) > 0 {
		return <-answer, nil
	}
	return nil, err
}

func (r *reply) decode(value any) error {
	if r.Fault != nil || value == nil {
		return r.Fault.err()
	}
	defer convertNames(value, unquoteName)
	return json.Unmarshal(r.Result, value)
}

// call makes a call, and stores its result in value unless that is nil.
func (l *link) call(ctx context.Context, r request, value any) error {
	reply, err := l.exchange(ctx, r)
	if err != nil {
		return err
	}
	return reply.decode(value)
}

// A place is where the daemon keeps a handle, a hook or a capture.
type place struct {
	*link
	number uint64
	memory *region // of a handle
}

// open makes a call that opens something, with that much shared memory.
func (l *link) open(r request, size int) (*place, error) {
	reply, err := l.exchange(context.Background(), r)
	if err != nil {
		return nil, err
	}
	defer closeFiles(reply.files)
	if err := reply.decode(nil); err != nil {
		return nil, err
	}
	p := &place{link: l, number: reply.Handle}
	if size > 0 {
		if err = errNoFiles; len(reply.files) == 1 {
			p.memory, err = mapRegion(reply.files[0], size)
		}
	}
	if err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

func (p *place) slot() slot { return slotOf(p.number) }

// ask makes a call about what is in the place.
func (p *place) ask(r request, value any) error {
	r.Handle = p.number
	return p.call(context.Background(), r, value)
}

// close leaves the memory to its user.
func (p *place) close() {
	p.mu.Lock()
	if w := p.waiters[p.slot()]; w != nil && w.place.Load() == p {
		delete(p.waiters, p.slot())
	}
	p.mu.Unlock()
	_ = p.ask(request{Call: "close"}, nil) // a daemon that has gone holds nothing
}
