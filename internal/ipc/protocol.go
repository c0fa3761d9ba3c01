// Package ipc shares a node with other processes: a [Server] in the card's
// daemon, and a [Client] in each application.
//
// A connection has three parts:
//
//   - A stream socket carries calls and replies, as JSON behind a length. The
//     table in server_calls.go lists them. The daemon speaks first, with a greeting.
//   - Each handle has shared memory for its messages: an outbox that the engine
//     reads, or an inbox that it copies deliveries to.
//   - The signals, also shared, have a bit for each handle that needs attention. Only
//     a side that has gone to sleep is sent a byte, over a socket pair.
//
// The client trusts the daemon. The daemon trusts nothing: it makes and seals
// all memory, keeps its own cursors, takes identities from the kernel, and
// bounds all that a client can make it hold. Under the engine's lock it makes
// only calls that cannot block.
package ipc

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// version changes with the layout of anything shared. A new call or field does
// not change it: an older daemon refuses the one and ignores the other.
const version = 1

// revision rises when clients come to rely on something new in the daemon. A
// daemon serves clients of any revision; a client refuses a daemon of a lower one.
const revision = 2

const (
	lengthSize = 4
	maxRequest = 128 << 10
	maxReply   = 256 << 20
	maxFiles   = 2 // with one reply
)

// A request is a call, with whichever arguments it takes.
type request struct {
	ID     uint64 `json:",omitzero"` // zero if no reply is wanted
	Call   string
	Handle uint64 `json:",omitzero"`

	Name        []byte             `json:",omitzero"` // JSON would alter a string that is no UTF-8
	Sender      control.SenderSpec `json:",omitzero"`
	Revival     *control.Revival   `json:",omitzero"`
	Preface     int                `json:",omitzero"` // bytes, of its outbox
	Add, Remove []wire.Addr        `json:",omitzero"`
	Addr        wire.Addr          `json:",omitzero"`
	Keys        bareKeys           `json:",omitzero"`
	Number      uint64             `json:",omitzero"` // of a message, event, revision, role, process, hook, task or call
	Fault       *remoteError       `json:",omitzero"`

	control.ReceiverSpec // but for its Name
}

// A reply answers the request with its ID, or else brings a task.
type reply struct {
	ID     uint64          `json:",omitzero"`
	Handle uint64          `json:",omitzero"` // that the call opened
	Result json.RawMessage `json:",omitzero"`
	Fault  *remoteError    `json:",omitzero"`
	Task   *task           `json:",omitzero"`

	files []*os.File
}

// A greeting is the first reply's result. The signals and the doorbell come with it.
type greeting struct {
	Version, Revision int
	Addr              wire.Addr
	Poisons           bool
	LinkTolerance     time.Duration
}

// A task asks a client to run a hook.
type task struct {
	Hook, Number uint64
	Stage        control.HookStage
	Deadline     time.Duration // on the monotonic clock
}

// A senderReport is what backend.Sender's Report returns.
type senderReport struct {
	Stream inspect.Stream
	Shut   *remoteError
}

// pending numbers the calls, or tasks, that the other end has yet to answer.
type pending[T any] struct {
	last    atomic.Uint64
	answers sync.Map // of chan T, by number
}

func (p *pending[T]) add() (uint64, <-chan T) {
	number, answer := p.last.Add(1), make(chan T, 1)
	p.answers.Store(number, answer)
	return number, answer
}

// answer reports whether it was the first for that number, which alone counts.
func (p *pending[T]) answer(number uint64, value T) bool {
	answer, awaited := p.answers.LoadAndDelete(number)
	if awaited {
		answer.(chan T) <- value
	}
	return awaited
}

// A remoteError is an error that has crossed between processes.
type remoteError struct {
	Text  string
	Kinds []string // the texts of the sentinels that it wraps
}

var sentinels = []error{
	control.ErrClosed, control.ErrNotActive, control.ErrAddressInUse, control.ErrNameInUse, control.ErrLimit,
	control.ErrTooLarge, control.ErrSwitchover, control.ErrCorrupt, control.ErrPermission, control.ErrDaemonRestarted,
	control.ErrLost, context.Canceled, context.DeadlineExceeded, errors.ErrUnsupported,
}

func newRemoteError(err error) *remoteError {
	if err == nil {
		return nil
	}
	f := &remoteError{Text: fmt.Sprintf("%.1000s", err)}
	for _, sentinel := range sentinels {
		if errors.Is(err, sentinel) {
			f.Kinds = append(f.Kinds, sentinel.Error())
		}
	}
	return f
}

func (f *remoteError) err() error {
	if f == nil {
		return nil
	}
	return f
}

func (f *remoteError) Error() string { return f.Text }

func (f *remoteError) Is(target error) bool {
	return slices.Contains(sentinels, target) && slices.Contains(f.Kinds, target.Error())
}

var errMalformed = errors.New("malformed message")

// writeMessage must not be concurrent on one connection.
func writeMessage(conn *net.UnixConn, message any, files ...*os.File) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	b := append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
	if len(files) > 0 {
		fds := make([]int, len(files))
		for i, file := range files {
			fds[i] = int(file.Fd())
		}
		n, _, err := conn.WriteMsgUnix(b, unix.UnixRights(fds...), nil)
		if err != nil || n == len(b) {
			return err
		}
		b = b[n:]
	}
	_, err = conn.Write(b)
	return err
}

// readMessage reads with no room for descriptors, so the kernel discards any.
func readMessage(r io.Reader, limit uint32, message any) error {
	var length [lengthSize]byte
	if _, err := io.ReadFull(r, length[:]); err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(length[:])
	if size > limit {
		return fmt.Errorf("%w: %d bytes", errMalformed, size)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		return err
	}
	if err := json.Unmarshal(body, message); err != nil {
		return fmt.Errorf("%w: %w", errMalformed, err)
	}
	return nil
}

// readReply also takes the descriptors, which come with a reply's first byte.
func readReply(conn *net.UnixConn) (*reply, error) {
	first, oob := make([]byte, 1), make([]byte, unix.CmsgSpace(4*maxFiles))
	n, size, _, _, err := conn.ReadMsgUnix(first, oob)
	if err != nil {
		return nil, err
	}
	var r reply
	messages, err := unix.ParseSocketControlMessage(oob[:size])
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message) // a message of another kind has none
		for _, fd := range fds {
			r.files = append(r.files, os.NewFile(uintptr(fd), "from the daemon"))
		}
	}
	if err := cmp.Or(err, readMessage(io.MultiReader(bytes.NewReader(first[:n]), conn), maxReply, &r)); err != nil {
		closeFiles(r.files)
		return nil, err
	}
	return &r, nil
}

func closeFiles(files []*os.File) {
	for _, file := range files {
		_ = file.Close() // nothing was written through it
	}
}
