package wire

import (
	"fmt"
	"slices"
)

// A Role is what a processor currently is to its logical node.
type Role uint8

// The roles.
const (
	Starting  Role = iota // listening for an active, before it takes any role
	Active                // serves the logical node
	Standby               // ready to take over
	Suspended             // an active that does nothing as one until it has reconfirmed its role
)

var roleNames = []string{"starting", "active", "standby", "suspended"}

// HoldsTerm reports whether a processor in this role holds its term.
func (r Role) HoldsTerm() bool { return r == Active || r == Suspended }

func (r Role) String() string { return enumName(roleNames, r) }

// MarshalText returns the role's name.
func (r Role) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText reads a role's name.
func (r *Role) UnmarshalText(text []byte) error {
	i := slices.Index(roleNames, string(text))
	if i < 0 {
		return fmt.Errorf("unknown role %q", text)
	}
	*r = Role(i)
	return nil
}

// A Term is one processor's time as the active of its logical node: a counter
// and the holder's side. Terms compare as integers; on equal counters side 1
// is the higher. Zero is lower than any term.
type Term uint64

// NewTerm returns the term with that counter, held by that processor.
func NewTerm(counter uint32, holder Addr) Term {
	return Term(counter)<<8 | Term(holder.Mate().Side())
}

// Counter returns the term's counter.
func (t Term) Counter() uint32 { return uint32(t >> 8) }

// HeldBy reports whether the term is of that processor's side.
func (t Term) HeldBy(processor Addr) bool { return t == NewTerm(t.Counter(), processor) }

// A Status is a processor's word on its own role.
type Status struct {
	// Version rises with every change, so that a late Status is known as old.
	Version uint32
	Role    Role
	// Term is the highest that the processor knows of for its node.
	Term Term
	// Tails is, from a standby, the counter of the oldest term whose streams
	// it is still finishing after a planned switchover, or zero. An active
	// repeats its mate's value to vouch for those streams.
	Tails uint32
	// Claim ranks two mates of which neither is active: the higher takes over.
	Claim uint64
	// Switching is set during a planned switchover.
	Switching bool
}

func (s *Status) fields(c *codec) {
	number(c, &s.Version)
	number(c, &s.Role)
	number(c, &s.Term)
	number(c, &s.Tails)
	number(c, &s.Claim)
	c.flag(&s.Switching)
}

func enumName[T ~uint8](names []string, value T) string {
	if int(value) < len(names) && names[value] != "" {
		return names[value]
	}
	return fmt.Sprintf("unknown(%d)", uint8(value))
}
