package driver

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/backend"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/engine"
	"github.com/midplane-net/midplane/ring"
)

// maxEvents is how many events a node remembers.
const maxEvents = 4096

type eventLog struct {
	recent ring.Deque[inspect.Event]
	last   uint64
	bell   backend.Bell
}

// A host is a Driver as the engine calls it, under the lock.
type host Driver

func (h *host) Event(event inspect.Event) {
	if control.Unobserved(event.Stream) {
		return
	}
	log := &h.events
	if log.recent.Len() == maxEvents {
		log.recent.Pop()
	}
	log.last++
	event.Seq, event.Time = log.last, time.Now()
	*log.recent.Push() = event
	h.pace.ring(&log.bell)
}

// reportFaults makes events of the transport's faults, until the node stops.
func (d *Driver) reportFaults() {
	for {
		select {
		case fault := <-d.attachment.Faults:
			event := inspect.Event{Kind: inspect.CarrierChanged, Addr: d.addr, Reason: fault.Error()}
			_ = d.Do(func(*engine.Engine) { (*host)(d).Event(event) }) // a stopped node has no events
		case <-d.life.Done():
			return
		}
	}
}

func (h *host) Fail(err error) { (*Driver)(h).stop(err) }

func (h *host) RunHooks(stage control.HookStage, timeout time.Duration, done func(error)) bool {
	hooks := slices.Clone(h.hooks)
	if len(hooks) == 0 {
		return false
	}
	h.pace.woke = true
	// Close does not wait for this goroutine, since a hook may be what calls it.
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		errs := make([]error, len(hooks))
		var tasks sync.WaitGroup
		for i, hook := range hooks {
			tasks.Go(func() { errs[i] = (*hook)(ctx, stage) })
		}
		tasks.Wait()
		_ = (*Driver)(h).Do(func(*engine.Engine) { done(errors.Join(errs...)) }) // a stopped node has no switchover
	}()
	return true
}

// AddHook implements [backend.Node].
func (d *Driver) AddHook(hook backend.Hook) (remove func(), err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.hooks = append(d.hooks, &hook)
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.hooks = slices.DeleteFunc(d.hooks, func(other *backend.Hook) bool { return other == &hook })
	}, d.err
}

// Events implements [backend.Node].
func (d *Driver) Events(ctx context.Context, after uint64, wait bool) (events []inspect.Event, err error) {
	collect := func() bool {
		d.mu.Lock()
		defer d.mu.Unlock()
		log := &d.events
		unseen := int(min(log.last-min(after, log.last), uint64(log.recent.Len())))
		for i := log.recent.Len() - unseen; i < log.recent.Len(); i++ {
			events = append(events, *log.recent.At(i))
		}
		return len(events) > 0 || !wait
	}
	err = d.events.bell.Wait(ctx, d.life, collect)
	return events, err
}
