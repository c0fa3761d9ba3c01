package ipc

import (
	"fmt"
	"sync"

	"github.com/midplane-net/midplane/internal/control"
)

// A quota limits one kind of thing in a usage. Together they fit in
// the slots, and leave some of the node's streams for others.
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

// maxQueueBytes limits a usage's send queues together.
const maxQueueBytes = 1 << 30

// A usage is what quotas limit: the resources of all the connections of an ordinary
// user, or of one connection of a user with privilege.
type usage struct {
	owner string

	mu         sync.Mutex
	counts     map[quota]int
	queueBytes int
}

// usageOf must be called under the server's lock.
func (s *Server) usageOf(who identity) *usage {
	if who.privileged() {
		return &usage{owner: "a client", counts: map[quota]int{}}
	}
	if s.usages[who.uid] == nil {
		s.usages[who.uid] = &usage{owner: fmt.Sprint("user ", who.uid), counts: map[quota]int{}}
	}
	return s.usages[who.uid]
}

func (u *usage) charge(res *resource) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.counts[res.quota] >= res.quota.limit {
		return fmt.Errorf("%w: %s has at most %d %s: close some, or let closed ones finish", control.ErrLimit, u.owner, res.quota.limit, res.quota.what)
	}
	if u.queueBytes+res.queueBytes > maxQueueBytes {
		return fmt.Errorf("%w: %s has at most %d MiB of send queues: make them smaller", control.ErrLimit, u.owner, maxQueueBytes>>20)
	}
	u.counts[res.quota]++
	u.queueBytes += res.queueBytes
	return nil
}

func (u *usage) refund(res *resource) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.counts[res.quota]--
	u.queueBytes -= res.queueBytes
}
