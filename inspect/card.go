package inspect

import "time"

// A Client is a process that uses a node through the card's daemon.
type Client struct {
	PID int `json:"pid"`
	UID int `json:"uid"`
	// Command is the name that the process has given itself.
	Command string `json:"command"`
	// Handles are its open senders and receivers, oldest first.
	Handles []Handle `json:"handles"`
}

// A Handle is a client's sender or receiver.
type Handle struct {
	Name string `json:"name"`
	// Kind is Connection for a service's listener.
	Kind     StreamKind `json:"kind"`
	Outgoing bool       `json:"outgoing"`
}

// A Frame is an Ethernet frame that a node sent or received, as on the wire.
type Frame struct {
	Time time.Time `json:"time"`
	// Plane is an index into the planes of the node's Status.
	Plane    int    `json:"plane"`
	Outgoing bool   `json:"outgoing"`
	Data     []byte `json:"data"`
	// Dropped counts the frames just before this one that the capture left out,
	// because its reader was slow.
	Dropped uint64 `json:"dropped,omitempty"`
}
