// Package snapshot keeps tables equal to a publisher's. A [Mirror] chooses whom
// to follow, and joins a snapshot to the live stream. A [Source] decides which
// mirrors are served, and forgives what they had lost. Neither does any I/O or
// reads a clock, and both are safe for concurrent use.
package snapshot

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// A mirror asks for a snapshot by sending the publisher a token, which names the
// service that it listens on. It gets a header, with the id of the last message
// that the snapshot covers; then the items; and then an end, which it consumes
// only once it has caught up with the group. Each part begins with its kind.
//
// A failure, with its text, may take the place of an item. So may an empty
// message, which has the mirror ask again.
//
// A mirror that was dropped and has missed nothing sends the publisher a header
// as a receipt, since the publisher cannot know.
const (
	partHeader = iota
	partItem
	partEnd
	partFailure
)

const tokenSize, headerSize = 8, 9

// Absence is how long either end waits for one that cannot be reached, and a
// mirror for a request to be consumed.
const Absence = 2 * time.Second

// Service returns the name of the service that a token stands for.
func Service(token uint64) string { return fmt.Sprintf("midplane/snapshot/%016x", token) }

func header(covered uint64) []byte { return binary.BigEndian.AppendUint64([]byte{partHeader}, covered) }

func parseHeader(message []byte) (covered uint64, ok bool) {
	if len(message) != headerSize || message[0] != partHeader {
		return 0, false
	}
	return binary.BigEndian.Uint64(message[1:]), true
}

// A Request is a message for a publisher, and the connection that it goes by.
type Request struct {
	Connection control.SenderSpec
	Message    []byte
}

func (p *publisher) request(message []byte) *Request {
	spec := connection(p.notice.From, p.notice.Snapshots)
	spec.QueueBytes, spec.Priority = control.MinQueue, 1
	return &Request{spec, message}
}

func connection(to wire.Addr, token uint64) control.SenderSpec {
	spec := control.NewSenderSpec(inspect.Connection, Service(token))
	spec.Target, spec.Transient, spec.Hold, spec.Stall = to, true, Absence, Absence
	return spec
}
