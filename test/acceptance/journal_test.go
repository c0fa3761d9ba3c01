package acceptance

import (
	"bufio"
	"encoding/binary"
	"io"
	"time"

	"github.com/midplane-net/midplane"
)

// An entry is binary, since there is one for each message.
type entry struct {
	Kind   entryKind
	Who    midplane.Addr
	At     time.Duration // on the monotonic clock
	ID     uint64
	Term   uint32
	Role   midplane.Role
	Repeat bool
	Linked bool
}

type entryKind uint8

const (
	consumed    entryKind = iota // message ID of the stream that was opened in Term
	missed                       // a gap
	sent                         // the stream that was opened in Term has ended with message ID
	roleChanged                  // to Role, in Term
	mateChanged                  // it is Linked or not, and has Role
	switched                     // a planned switchover has worked
)

func (e *entry) write(w io.Writer) error { return binary.Write(w, binary.NativeEndian, e) }

func readEntry(r *bufio.Reader) (e entry, err error) {
	err = binary.Read(r, binary.NativeEndian, &e)
	return e, err
}
