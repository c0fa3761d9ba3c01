package ipc

import (
	"math/bits"
	"net"
	"os"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// A handle's slot is its bit in the signals. Its number is never used again, and
// is the slot plus a multiple of slots.
const slots = 64 * 64

type slot uint32

func slotOf(handle uint64) slot { return slot(handle % slots) }

// endBursts is the slot, of no handle, that a client kicks when it begins to wait.
const endBursts slot = 0

// signals are how the two ends of a connection get each other's attention.
type signals struct {
	kicks, wakes mailbox // to the daemon, and to the client
	bursts       bitmap  // kicks that more are likely to follow
	parked       bitmap  // handles that want a wake
	// dismissal says why the daemon hung up for good. Unlike a message, it reaches
	// a client whose socket is full.
	dismissal atomic.Uint32
}

// The dismissals.
const (
	evicted = 1 + iota
	brokeRules
)

type bitmap [slots / 64]atomic.Uint64

func (b *bitmap) has(s slot) bool { return b[s/64].Load()&(1<<(s%64)) != 0 }

func (b *bitmap) set(s slot) {
	if !b.has(s) {
		b[s/64].Or(1 << (s % 64))
	}
}

// take clears a bit, and reports whether it was set.
func (b *bitmap) take(s slot) bool {
	if !b.has(s) {
		return false
	}
	b[s/64].And(^(1 << (s % 64)))
	return true
}

// A mailbox is a set of slots that costs its reader nothing for those not in it.
type mailbox struct {
	words  atomic.Uint64 // a bit for each word of slots that may be in use
	asleep atomic.Bool   // the reader wants the doorbell rung
	_      [52]byte
	slots  bitmap
}

func (m *mailbox) post(s slot, bell *doorbell) {
	m.slots.set(s)
	m.words.Or(1 << (s / 64))
	if m.asleep.Load() && m.asleep.Swap(false) {
		bell.ring()
	}
}

func (m *mailbox) pending() bool { return m.words.Load() != 0 }

// collect empties the mailbox, and appends what it held, in order.
func (m *mailbox) collect(posted []slot) []slot {
	for words := m.words.Swap(0); words != 0; words &= words - 1 {
		i := bits.TrailingZeros64(words)
		for word := m.slots[i].Swap(0); word != 0; word &= word - 1 {
			posted = append(posted, slot(64*i+bits.TrailingZeros64(word)))
		}
	}
	return posted
}

// await sleeps until there may be mail. It fails once either end has hung up.
func (m *mailbox) await(bell *doorbell) error {
	if m.asleep.Store(true); m.pending() {
		m.asleep.Store(false)
		return nil
	}
	_, err := bell.conn.Read(bell.heard[:])
	return err
}

// A doorbell is one end of a socket pair. An eventfd would not do: both
// processes would share its flags, so a client could make the daemon block.
type doorbell struct {
	conn  *net.UnixConn
	raw   syscall.RawConn
	heard [64]byte
}

// newDoorbell returns one end, and the file of the other.
func newDoorbell() (*doorbell, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	near, far := os.NewFile(uintptr(fds[0]), "doorbell"), os.NewFile(uintptr(fds[1]), "doorbell")
	defer func() { _ = near.Close() }()
	bell, err := openDoorbell(near)
	if err != nil {
		_ = far.Close()
		return nil, nil, err
	}
	return bell, far, nil
}

func openDoorbell(file *os.File) (*doorbell, error) {
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	bell := &doorbell{conn: conn.(*net.UnixConn)}
	bell.raw, _ = bell.conn.SyscallConn() // fails only for a nil connection
	return bell, nil
}

var chime = []byte{0}

// ring never blocks. If the socket is full the bell is ringing already, and if
// it is closed nobody is there.
func (b *doorbell) ring() {
	_ = b.raw.Control(func(fd uintptr) { _ = unix.Send(int(fd), chime, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL) })
}

func (b *doorbell) close() { _ = b.conn.Close() }
