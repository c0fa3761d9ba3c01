package midplane

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/midplane-net/midplane/inspect"
)

// A reply is sent before its request is consumed. If it has not come this long
// after, it was lost with its sender.
const replyGrace = 2 * time.Second

// A call is one request that awaits its outcomes.
type call struct {
	listening     context.Context // ends once no reply can come
	token, number uint64
	group         bool
	id            uint64 // of its message
	answered      chan struct{}

	mu       sync.Mutex
	outcomes map[Addr]Outcome // by key
	expected []Addr           // keys
	// passedAt is since when each receiver has seemed unable to answer.
	passedAt map[Addr]time.Time
	// left holds the members where a subscriber has consumed the request
	// unanswered. Another there may yet answer.
	left map[Addr]bool
}

func newCall(listening context.Context, token, number uint64, group bool) *call {
	c := &call{
		listening: listening, token: token, number: number, group: group, answered: make(chan struct{}, 1),
		outcomes: map[Addr]Outcome{}, passedAt: map[Addr]time.Time{}, left: map[Addr]bool{},
	}
	if !group {
		c.expected = []Addr{0}
	}
	return c
}

// key tells receivers apart. A connection has one, whichever processor it is on.
func (c *call) key(addr Addr) Addr {
	if c.group {
		return addr
	}
	return 0
}

// expect fixes the members that were asked. Those that join later were not.
func (c *call) expect(members []inspect.Member) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range members {
		c.expected = append(c.expected, m.Addr)
	}
}

// settle keeps the first outcome of each receiver.
func (c *call) settle(outcome Outcome) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, ok := c.outcomes[c.key(outcome.Addr)]; !ok {
		c.outcomes[c.key(outcome.Addr)] = outcome
	}
	select {
	case c.answered <- struct{}{}:
	default:
	}
}

// leave notes that one of several subscribers at addr has consumed the request unanswered.
func (c *call) leave(addr Addr) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.left[addr] = true
}

func noReply(addr Addr) error { return fmt.Errorf("%w from %v", ErrNoReply, addr) }

func (c *call) complete() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.expected = slices.DeleteFunc(c.expected, func(key Addr) bool {
		_, settled := c.outcomes[key]
		return settled
	})
	return len(c.expected) == 0
}

func (c *call) results() []Outcome {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.SortedFunc(maps.Values(c.outcomes), func(a, b Outcome) int { return cmp.Compare(a.Addr, b.Addr) })
}

// review settles the receivers that will not answer, and all the rest too if
// there is a reason to stop waiting.
func (c *call) review(report inspect.Stream, stop error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, key := range c.expected {
		if _, settled := c.outcomes[key]; settled {
			continue
		}
		var err error
		if i := slices.IndexFunc(report.Members, func(m inspect.Member) bool { return c.key(m.Addr) == key }); i >= 0 {
			err = c.judge(&report.Members[i], report.Sent, stop)
		} else {
			err = fmt.Errorf("%w at %v: it is no longer a receiver", ErrOutcomeUnknown, cmp.Or(key, report.To))
		}
		if err != nil {
			c.outcomes[key] = Outcome{Addr: key, Err: err}
		}
	}
}

// judge returns why m will not answer, or nil if it still may.
func (c *call) judge(m *inspect.Member, sent uint64, stop error) error {
	key, lost := c.key(m.Addr), m.LostFirst <= c.id && c.id <= m.LostLast
	passed := m.Consumed >= c.id || !m.Joined && (lost || c.group && sent >= c.id)
	switch since := c.passedAt[key]; {
	case passed && m.Sent < c.id && (c.group || lost):
		return fmt.Errorf("%w to %v: %s", ErrNotDelivered, m.Addr, cmp.Or(m.Reason, m.LostReason))
	case stop != nil:
		return fmt.Errorf("%w at %v: %w", ErrOutcomeUnknown, m.Addr, stop)
	case !passed:
		delete(c.passedAt, key)
	case since.IsZero():
		c.passedAt[key] = time.Now()
	case time.Since(since) < replyGrace:
	case c.left[m.Addr] && !lost:
		return noReply(m.Addr)
	default:
		return fmt.Errorf("%w at %v: %s", ErrOutcomeUnknown, m.Addr, cmp.Or(m.Reason, "its reply was lost"))
	}
	return nil
}
