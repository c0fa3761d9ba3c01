// Package table keeps a map of keys to values equal on every card. A table belongs to
// one logical node. Both of its processors call [Serve]: the active's function writes,
// and the standby keeps a copy. Any number of processes on any cards [Follow] it.
//
// No restart, takeover or outage takes an entry from a reader. It goes only if the writer
// deletes it, or finishes a [Listing] without it. A reader that starts late, or has missed
// something, fetches only what differs. One that is slow holds nobody up, and gets the
// last value of each key.
package table

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/table/internal/store"
)

// Limits, in bytes but for MaxEntries.
const (
	MaxName    = 32
	MaxKey     = store.MaxKey
	MaxValue   = store.MaxValue
	MaxBatch   = 8 << 20 // its keys and values, and 16 for each change
	MaxEntries = 10_000_000
	MaxBytes   = 16 << 30 // all keys and values
)

// ErrSecondWriter means that another process on this processor serves the table.
var ErrSecondWriter = errors.New("table: it has another writer")

// A Change is a key's new value, or its deletion.
type Change struct {
	Key, Value []byte
	Deleted    bool
	// Refused may be set by a reader's function, for a change that it will not make. The
	// writer then learns why, and the change does not come again.
	Refused error
}

func (c *Change) check() error {
	switch {
	case len(c.Key) > MaxKey:
		return fmt.Errorf("%w: a key of %d bytes, where the limit is %d", midplane.ErrTooLarge, len(c.Key), MaxKey)
	case len(c.Value) > MaxValue:
		return fmt.Errorf("%w: a value of %d bytes, where the limit is %d", midplane.ErrTooLarge, len(c.Value), MaxValue)
	}
	return nil
}

// An ID names a table on the chassis.
type ID struct {
	Name  string        `json:"name"`
	Owner midplane.Addr `json:"owner"` // a logical node
}

// In the directory, a table is a group "table/NAME/OWNER", and a service of that name
// while it is being written. Each copy is a service too, with one more part.
const (
	namePrefix = "table/"
	// servedCopy is that part for a copy that Serve keeps. A reader's is random.
	servedCopy = "served"
)

func (id ID) String() string { return fmt.Sprintf("%s of %v", id.Name, id.Owner) }

func (id ID) service() string { return fmt.Sprintf("%s%s/%v", namePrefix, id.Name, id.Owner) }

func (id ID) copies() string { return id.service() + "/" }

func (id ID) check() error {
	odd := func(r rune) bool {
		return r == '/' || unicode.IsSpace(r) || !unicode.IsGraphic(r) || r == unicode.ReplacementChar
	}
	switch {
	case id.Name == "" || len(id.Name) > MaxName || strings.ContainsFunc(id.Name, odd):
		return fmt.Errorf("table: %.40q is no name for a table: give 1 to %d bytes of text, with no space or slash", id.Name, MaxName)
	case id.Owner != id.Owner.Node():
		return fmt.Errorf("table: %v cannot own a table: name a logical node, such as 1.1", id.Owner)
	}
	return nil
}

// A Part is what a name in the directory is to a table.
type Part string

// The parts.
const (
	Writing Part = "writer"
	Serving Part = "server" // the process that writes whenever its processor is active
	Reading Part = "reader"
)

// ParseService returns the table that a service in the directory belongs to, if any.
func ParseService(name string) (ID, Part, bool) {
	rest, ours := strings.CutPrefix(name, namePrefix)
	fields := strings.Split(rest, "/")
	if !ours || len(fields) < 2 || len(fields) > 3 {
		return ID{}, "", false
	}
	owner, err := midplane.ParseAddr(fields[1])
	id, part := ID{fields[0], owner}, Writing
	if len(fields) == 3 {
		if part = Reading; fields[2] == servedCopy {
			part = Serving
		}
	}
	return id, part, err == nil && id.check() == nil
}
