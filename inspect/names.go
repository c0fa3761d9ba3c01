package inspect

import "github.com/midplane-net/midplane/wire"

// A NameKind is "service" or "subscription".
type NameKind string

// The kinds of name.
const (
	Service      NameKind = "service"
	Subscription NameKind = "subscription"
)

// A Name is one listener of a service, or all of one processor's subscribers to a group.
type Name struct {
	Name string    `json:"name"`
	Kind NameKind  `json:"kind"`
	Addr wire.Addr `json:"addr"`
	// PID is a listener's process.
	PID int `json:"pid,omitempty"`
	// Instance tells a processor's names apart. One that comes back has another.
	Instance uint32 `json:"instance"`
}

// A Directory is what a node knows of who receives what on the chassis.
type Directory struct {
	// Names are in order of name, kind, processor and instance.
	Names []Name `json:"names"`
	// Unlisted are the processors that are up and announce no names, since they run 0.1.0.
	Unlisted []wire.Addr `json:"unlisted,omitempty"`
	// Revision changes whenever the rest may have.
	Revision uint64 `json:"revision"`
}
