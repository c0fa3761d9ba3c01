package netconn

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
)

// stepDownTime is how long a silent peer has to say that it gave its role up by plan.
const stepDownTime = 100 * time.Millisecond

var errNotStandby = errors.New("netconn: this processor is no longer the standby")

// watch follows the end of the outgoing stream. A dialer's is addressed to what was
// dialed, so it ends when another processor has that role, and knows no such port.
func (c *Conn) watch(to midplane.Addr) {
	err := explain(c.out.Wait(c.life))
	if !isReset(err) || c.heard.Load() == 0 {
		c.end(err)
		return
	}
	// What the peer has written is still to come, and then the end of its stream. Of a
	// dead active that would take the link tolerance.
	for c.stopWrites(err); to == to.Node(); {
		heard := c.heard.Load()
		select {
		case <-c.life.Done():
			return
		case <-time.After(stepDownTime):
		}
		if c.heard.Load() == heard && c.takenOver() {
			c.end(reset("%v has failed, and its mate has taken over", c.remote.Addr))
		}
	}
}

// takenOver reports whether the peer's last word was that it is active, in a term that is over.
func (c *Conn) takenOver() bool {
	peers, _ := c.node.Peers() // without a daemon, ask again
	status, _ := c.node.Status()
	peers = append(peers, inspect.Peer{Addr: status.Addr, Term: status.Term})
	i := slices.IndexFunc(peers, func(p inspect.Peer) bool { return p.Addr == c.remote.Addr && p.Role == midplane.Active })
	return i >= 0 && slices.ContainsFunc(peers, func(p inspect.Peer) bool { return p.Addr == c.remote.Addr.Mate() && p.Term > peers[i].Term })
}

// whileStandby ends a connection to the standby when that becomes active. Its streams
// would not, if the mate is dead.
func (c *Conn) whileStandby() {
	for state, err := range c.node.WatchRole(c.life) {
		if err != nil || state.Role == midplane.Active {
			c.end(cmp.Or(err, errNotStandby))
		}
	}
}
