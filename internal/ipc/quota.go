package ipc

import (
	"fmt"
	"sync"

	"github.com/midplane-net/midplane/internal/control"
)

// A quota limits one kind of thing that an account holds. Together they fit in
// the board's slots, and leave some of the node's streams for others.
type quota struct {
	what  string
	limit int
}

var (
	senderQuota   = quota{"senders", control.MaxStreams * 3 / 4}
	receiverQuota = quota{"receivers", control.MaxStreams * 3 / 4}
	hookQuota     = quota{"switchover hooks", 256}
	criticalQuota = quota{"critical names", 64}
	captureQuota  = quota{"captures", 4}
)

// maxQueueBytes limits an account's send queues together.
const maxQueueBytes = 1 << 30

// An account is what quotas apply to: all the connections of an ordinary user,
// or one of a user with privilege.
type account struct {
	owner string

	mu         sync.Mutex
	counts     map[quota]int
	queueBytes int
}

// accountOf must be called under the server's lock.
func (s *Server) accountOf(who identity) *account {
	if who.privileged() {
		return &account{owner: "a client", counts: map[quota]int{}}
	}
	if s.accounts[who.uid] == nil {
		s.accounts[who.uid] = &account{owner: fmt.Sprint("user ", who.uid), counts: map[quota]int{}}
	}
	return s.accounts[who.uid]
}

func (a *account) charge(h *holding) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.counts[h.quota] >= h.quota.limit {
		return fmt.Errorf("%w: %s has at most %d %s: close some, or let closed ones finish", control.ErrLimit, a.owner, h.quota.limit, h.quota.what)
	}
	if a.queueBytes+h.queueBytes > maxQueueBytes {
		return fmt.Errorf("%w: %s has at most %d MiB of send queues: make them smaller", control.ErrLimit, a.owner, maxQueueBytes>>20)
	}
	a.counts[h.quota]++
	a.queueBytes += h.queueBytes
	return nil
}

func (a *account) refund(h *holding) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.counts[h.quota]--
	a.queueBytes -= h.queueBytes
}
