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

	"github.com/midplane-net/midplane/internal/backend"
	"github.com/midplane-net/midplane/internal/control"
)

// patienceSeconds is how long a client waits for a daemon that is silent or
// away. It counts ticks, since it may have been the one that was stopped.
const patienceSeconds = 10

var (
	errSilent    = fmt.Errorf("midplane: the daemon has not answered for %d s: it may be stopped", patienceSeconds)
	errVersion   = errors.New("build both from one release")
	errNoFiles   = errors.New("midplane: the daemon's descriptors did not arrive: raise this process's limit on open files")
	errDismissed = fmt.Errorf("%w: it overwrote memory that they share, or sent a malformed call", control.ErrEvicted)
)

// A clientConn is the client's end of one connection.
type clientConn struct {
	greeting
	socket  *net.UnixConn
	memory  *region
	signals *signals
	bell    *doorbell
	ctx     context.Context // its cause is why the connection has ended
	end     context.CancelCauseFunc
	running sync.WaitGroup
	writing sync.Mutex

	// eventBase is added to the numbers of this daemon's events.
	eventBase uint64

	pacer  backend.Pacer
	silent atomic.Bool // a call has run out of patience, and nothing has come since
	calls  pending[*reply]

	mu      sync.Mutex
	waiters map[slot]*waiter
}

// connect returns a connection that lasts until ctx ends, and then must be waited for.
func connect(ctx context.Context, socket string, runTask func(*clientConn, *task)) (*clientConn, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w: %w: run as a member of the socket's group", control.ErrPermission, err)
	} else if err != nil {
		return nil, fmt.Errorf("midplane: no daemon: %w: start midplanectl run, or name its socket", err)
	}
	cc := &clientConn{socket: conn, pacer: backend.Pacer{Timing: timing}, waiters: map[slot]*waiter{}}
	cc.ctx, cc.end = context.WithCancelCause(ctx)
	cc.running.Go(func() {
		<-cc.ctx.Done()
		_ = conn.Close()
	})
	if err := cc.greet(); err != nil {
		cc.end(err)
		return nil, cc.wait()
	}
	cc.running.Go(cc.serveWakes)
	cc.running.Go(func() { cc.readReplies(runTask) })
	return cc, nil
}

func (cc *clientConn) greet() error {
	_ = cc.socket.SetReadDeadline(time.Now().Add(patienceSeconds * time.Second)) // the read fails if this does
	r, err := readReply(cc.socket)
	if err != nil {
		return fmt.Errorf("midplane: no greeting from the daemon: %w", err)
	}
	defer closeFiles(r.files)
	if err := r.decode(&cc.greeting); err != nil {
		return err
	}
	if cc.Version != version {
		return fmt.Errorf("midplane: the daemon speaks version %d and this program %d: %w", cc.Version, version, errVersion)
	}
	if cc.Revision < revision {
		return fmt.Errorf("midplane: the daemon is older than this program: upgrade and restart it, or %w", errVersion)
	}
	if len(r.files) != 2 {
		return errNoFiles
	}
	if cc.memory, err = mapRegion(r.files[0], signalsSize); err != nil {
		return err
	}
	cc.signals = cc.memory.signals()
	if cc.bell, err = openDoorbell(r.files[1]); err != nil {
		return err
	}
	return cc.socket.SetReadDeadline(time.Time{})
}

// wait returns why the connection has ended, once it has, and frees it.
func (cc *clientConn) wait() error {
	<-cc.ctx.Done()
	if cc.bell != nil {
		cc.bell.close()
	}
	cc.running.Wait()
	if cc.memory != nil {
		cc.memory.detach(nil)
	}
	return context.Cause(cc.ctx)
}

// fail ends a connection on which a read or a write has failed.
func (cc *clientConn) fail() {
	switch cc.signals.dismissal.Load() {
	case evicted:
		cc.end(control.ErrEvicted)
	case brokeRules:
		cc.end(errDismissed)
	default:
		cc.end(control.ErrDaemonRestarted)
	}
}

func (cc *clientConn) serveWakes() {
	defer cc.fail()
	var posted []slot
	for cc.ctx.Err() == nil && cc.signals.wakes.await(cc.bell) == nil {
		posted = cc.signals.wakes.collect(posted[:0])
		cc.mu.Lock()
		for _, at := range posted {
			if w := cc.waiters[at]; w != nil {
				w.Wake()
			}
		}
		cc.mu.Unlock()
	}
}

func (cc *clientConn) readReplies(runTask func(*clientConn, *task)) {
	defer cc.fail()
	for {
		r, err := readReply(cc.socket)
		cc.silent.Store(false)
		switch {
		case err != nil:
			return
		case r.Task != nil:
			go runTask(cc, r.Task) // Close does not wait for it, since a hook may be what calls Close
		case !cc.calls.answer(r.ID, r):
			cc.discard(r)
		}
	}
}

// discard undoes what a reply brought that nobody wants any more.
func (cc *clientConn) discard(r *reply) {
	closeFiles(r.files)
	if r.Handle != 0 {
		go cc.tell(request{Call: "close", Handle: r.Handle}) // the reader must not wait for a write
	}
}

// tell sends a request, and waits for no reply.
func (cc *clientConn) tell(r request) {
	cc.writing.Lock()
	defer cc.writing.Unlock()
	// Enough calls to a daemon that is stopped fill the socket.
	if cc.socket.SetWriteDeadline(time.Now().Add(patienceSeconds*time.Second)) != nil || writeMessage(cc.socket, r) != nil {
		cc.fail()
	}
}

// exchange sends a request and returns its reply. Unless the call is one that
// waits, it gives up on a silent daemon.
func (cc *clientConn) exchange(ctx context.Context, r request) (*reply, error) {
	id, answer := cc.calls.add()
	r.ID = id
	cc.tell(r)

	var ticks <-chan time.Time
	if !calls[r.Call].waits {
		ticks = time.Tick(time.Second)
	}
	var err error
	for left := patienceSeconds; err == nil; {
		select {
		case reply := <-answer:
			return reply, nil
		case <-cc.ctx.Done():
			err = context.Cause(cc.ctx)
		case <-ctx.Done():
			err = ctx.Err()
			cc.tell(request{Call: "cancel", Number: r.ID})
		case <-ticks:
			if left--; left == 0 || cc.silent.Load() {
				cc.silent.Store(true)
				err = errSilent
			}
		}
	}
	if !cc.calls.answer(id, nil) { // the reply has come after all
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
func (cc *clientConn) call(ctx context.Context, r request, value any) error {
	reply, err := cc.exchange(ctx, r)
	if err != nil {
		return err
	}
	return reply.decode(value)
}

// A proxy stands for one of the daemon's resources: a handle, a declaration or a capture.
type proxy struct {
	*clientConn
	number uint64
	memory *region // of a handle
}

// open makes a call that opens something, with that much shared memory.
func (cc *clientConn) open(ctx context.Context, r request, size int) (*proxy, error) {
	reply, err := cc.exchange(ctx, r)
	if err != nil {
		return nil, err
	}
	defer closeFiles(reply.files)
	if err := reply.decode(nil); err != nil {
		return nil, err
	}
	p := &proxy{clientConn: cc, number: reply.Handle}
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

func (p *proxy) slot() slot { return slotOf(p.number) }

// ask makes a call about the resource.
func (p *proxy) ask(r request, value any) error {
	r.Handle = p.number
	return p.call(context.Background(), r, value)
}

// close leaves the memory to its user.
func (p *proxy) close() {
	p.mu.Lock()
	if w := p.waiters[p.slot()]; w != nil && w.proxy.Load() == p {
		delete(p.waiters, p.slot())
	}
	p.mu.Unlock()
	_ = p.ask(request{Call: "close"}, nil) // a daemon that has gone holds nothing
}
