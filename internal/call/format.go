// Package call is requests and replies, on plain streams. A [Caller] decides
// what came of each request, and a [Replier] keeps the connections that replies
// go by. Neither does any I/O or reads a clock, and both are safe for concurrent
// use.
package call

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/midplane-net/midplane/wire"
)

// A request's bytes begin with the token that names the caller's service for
// replies, and the number of the call. A reply's begin with that number and a status.
const (
	RequestHeaderSize = 16
	ReplyHeaderSize   = 9
)

// A Status says what became of a request at one application.
type Status byte

// The statuses.
const (
	Replied Status = iota
	Failed         // the data is the text of an error
	Ignored
	Left // ignored, but another subscriber on the processor may answer
)

// A ReturnAddress says where a request's reply goes.
type ReturnAddress struct {
	Destination
	number uint64
}

// A Destination is a caller, as those who answer it know it.
type Destination struct {
	Addr  wire.Addr
	token uint64
}

// Service returns the name that the caller listens under.
func (d Destination) Service() string { return fmt.Sprintf("midplane/reply/%016x", d.token) }

// ParseRequest takes the return address off a request, unless that is too short.
func ParseRequest(from wire.Addr, message []byte) (_ ReturnAddress, data []byte, ok bool) {
	if len(message) < RequestHeaderSize {
		return ReturnAddress{}, message, false
	}
	return ReturnAddress{Destination{from, binary.BigEndian.Uint64(message)}, binary.BigEndian.Uint64(message[8:])}, message[RequestHeaderSize:], true
}

// Reply returns the message that answers the request.
func (a ReturnAddress) Reply(status Status, data []byte) []byte {
	return a.AppendReply(nil, status, data)
}

// AppendReply is like Reply, but appends the message to room.
func (a ReturnAddress) AppendReply(room []byte, status Status, data []byte) []byte {
	message := binary.BigEndian.AppendUint64(slices.Grow(room, ReplyHeaderSize+len(data)), a.number)
	return append(append(message, byte(status)), data...)
}

// Request returns the message that makes the call.
func (c *Call) Request(data []byte) []byte {
	message := binary.BigEndian.AppendUint64(make([]byte, 0, RequestHeaderSize+len(data)), c.caller.token)
	return append(binary.BigEndian.AppendUint64(message, c.number), data...)
}
