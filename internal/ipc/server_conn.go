package ipc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"

	"github.com/midplane-net/midplane/fastpath/send"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/driver"
	"github.com/midplane-net/midplane/internal/engine"
)

// maxWaiting is how many of a connection's calls may wait at once.
const maxWaiting = 1024

// A serverConn is the daemon's end of a connection. A client that stalls holds up
// only the goroutines of its own connection.
type serverConn struct {
	identity
	server    *Server
	listener  *listener
	usage     *usage
	node      *driver.Driver
	conn      *net.UnixConn
	ctx       context.Context
	hangUp    context.CancelFunc
	dismissed atomic.Bool
	gone      chan struct{} // closed once all is released

	memory        *region
	signals       *signals
	bell          *doorbell
	greetingFiles []*os.File
	writing       chan struct{} // a lock that can be given up on
	running       sync.WaitGroup
	tasks         pending[error]

	mu sync.Mutex // never held with the engine's lock
	// bySlot and opened change only in the goroutine that reads requests.
	bySlot  map[slot]*resource
	opened  uint64
	waiting map[uint64]context.CancelFunc // by request
}

func newServerConn(via *listener, server *Server, conn *net.UnixConn, who identity) (*serverConn, error) {
	memory, signalsFile, err := newRegion(signalsSize)
	if err != nil {
		return nil, err
	}
	bell, bellFile, err := newDoorbell()
	if err != nil {
		memory.detach(nil)
		return nil, errors.Join(fmt.Errorf("midplane: %w", err), signalsFile.Close())
	}
	s := &serverConn{
		identity: who, server: server, listener: via, usage: server.usageOf(who), node: server.node, conn: conn, gone: make(chan struct{}),
		memory: memory, signals: memory.signals(), bell: bell, greetingFiles: []*os.File{signalsFile, bellFile}, writing: make(chan struct{}, 1),
		bySlot: map[slot]*resource{}, waiting: map[uint64]context.CancelFunc{},
	}
	s.ctx, s.hangUp = context.WithCancel(via.ctx)
	return s, nil
}

func (s *serverConn) run() {
	s.running.Go(func() {
		<-s.ctx.Done()
		_ = s.conn.Close()
		s.bell.close()
	})
	s.running.Go(s.serveKicks)
	s.answer(0, result{value: greeting{version, revision, s.node.Addr(), s.node.Poisons(), s.node.LinkTolerance()}, files: s.greetingFiles}, nil)
	s.readRequests()

	s.hangUp()
	s.running.Wait()
	s.releaseAll()
	s.memory.detach(nil)
	s.server.unregister(s)
	close(s.gone)
}

// dismiss hangs up, and tells the client not to come back. It does not block.
func (s *serverConn) dismiss(why uint32) {
	s.signals.dismissal.Store(why)
	s.dismissed.Store(true)
	s.hangUp()
}

func (s *serverConn) readRequests() {
	for s.ctx.Err() == nil {
		var r request
		if err := readMessage(s.conn, maxRequest, &r); err != nil {
			if errors.Is(err, errMalformed) {
				s.dismiss(brokeRules)
			}
			return
		}
		if err := s.dispatch(&r); err != nil {
			s.answer(r.ID, result{}, err)
		}
	}
}

// dispatch answers a request, now or later, unless it returns a refusal.
func (s *serverConn) dispatch(r *request) error {
	c, known := calls[r.Call]
	switch {
	case !known:
		return fmt.Errorf("midplane: the daemon has no call %.40q: upgrade it (%w)", r.Call, errors.ErrUnsupported)
	case c.privilege != "" && !s.privileged():
		return fmt.Errorf("%w: only root and the daemon's user may %s", control.ErrPermission, c.privilege)
	case !c.waits:
		if out, err := c.run(s.ctx, s, r); r.ID != 0 {
			s.answer(r.ID, out, err)
		} else {
			closeFiles(out.files)
		}
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.waiting) >= maxWaiting || s.waiting[r.ID] != nil {
		return fmt.Errorf("%w: a client has at most %d watches and other waiting calls", control.ErrLimit, maxWaiting)
	}
	ctx, cancel := context.WithCancel(s.ctx)
	s.waiting[r.ID] = cancel
	s.running.Go(func() {
		out, err := c.run(ctx, s, r)
		s.answer(r.ID, out, err)
		cancel()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.waiting, r.ID)
	})
	return nil
}

func (s *serverConn) answer(id uint64, out result, err error) {
	defer closeFiles(out.files)
	// To a client, a node that has stopped is a daemon that has gone.
	if err != nil && s.node.Life().Err() != nil {
		s.hangUp()
	}
	r := reply{ID: id, Handle: out.handle, files: out.files}
	if err == nil && out.value != nil {
		convertNames(out.value, quoteName)
		r.Result, err = json.Marshal(out.value)
	}
	r.Fault = newRemoteError(err)
	s.send(s.ctx, &r)
}

// send gives up if ctx ends before the reply's turn comes.
func (s *serverConn) send(ctx context.Context, r *reply) {
	select {
	case s.writing <- struct{}{}:
		if ctx.Err() == nil && writeMessage(s.conn, r, r.files...) != nil {
			s.hangUp()
		}
		<-s.writing
	case <-ctx.Done():
	}
}

// wake is called under the engine's lock when a handle's rings have changed.
func (s *serverConn) wake(at slot) {
	if s.signals.parked.take(at) {
		s.signals.wakes.post(at, s.bell)
	}
}

// A kickBatch is the kicks of one turn.
type kickBatch struct {
	posted    []slot
	senders   []senderKick
	endBursts bool
}

type senderKick struct {
	stream *send.Sender
	tempo  send.Tempo
}

func (r *kickBatch) apply(e *engine.Engine) {
	for _, k := range r.senders {
		k.stream.Kick(k.tempo)
	}
	if r.endBursts {
		e.Fast.EndBursts()
	}
}

// serveKicks turns the engine on the client's behalf, as an application in the
// engine's own process would. After a send it stays awake for a moment, so that
// neither the answer nor the next message needs a wake-up.
func (s *serverConn) serveKicks() {
	defer s.hangUp()
	kicks := &s.signals.kicks
	pending := func() bool {
		if !kicks.pending() {
			yield()
		}
		return kicks.pending()
	}
	var r kickBatch
	for apply := r.apply; s.ctx.Err() == nil; {
		lone := s.gather(&r)
		if len(r.posted) > 0 && s.node.DoKicks(lone, apply) != nil {
			return
		}
		sending := len(r.senders) > 0 || r.endBursts
		if (!sending || !s.node.Linger(pending)) && kicks.await(s.bell) != nil {
			return
		}
	}
}

// gather takes the posted kicks, and reports whether any is for a lone message.
func (s *serverConn) gather(r *kickBatch) (lone bool) {
	clear(r.senders)
	r.posted, r.senders, r.endBursts = s.signals.kicks.collect(r.posted[:0]), r.senders[:0], false
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, at := range r.posted {
		if at == endBursts { // which comes first: the client waits, so nothing is to be held back
			r.endBursts = true
		} else if res := s.bySlot[at]; res != nil && res.stream != nil {
			tempo, burst := send.Steady, s.signals.bursts.take(at)
			if burst && !r.endBursts {
				tempo = send.Burst
			}
			r.senders, lone = append(r.senders, senderKick{res.stream, tempo}), lone || !burst
		}
	}
	return lone
}
