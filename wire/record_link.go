package wire

// A SignalKind says why a [Signal] was sent.
type SignalKind uint8

// The kinds of signal.
const (
	// The life of a link.
	SignalOpen SignalKind = 1 + iota
	SignalAccept
	SignalConfirm
	SignalKeepalive
	SignalGoodbye // the sender is shutting down

	// Corrections of the receiver's idea of who is active.
	SignalRoleUpdate
	SignalRoleProbe // asks for a role update, unless ID is the receiver's role

	// Liveness. An answer repeats the question's ID.
	SignalPing
	SignalPong
	SignalInquire // asks a witness whether it hears the sender's mate as active
	SignalHeard
	SignalUnheard

	// Switchover. Between mates, ID names the attempt.
	SignalRequest // the standby asks the active to begin
	SignalBegin
	SignalSwitch
	SignalReadyAck
	SignalRefuse // binding: the sender will never complete this attempt
	SignalRestore
	SignalRestoreAck
)

func (k SignalKind) String() string {
	return enumName([]string{
		"", "open", "accept", "confirm", "keepalive", "goodbye", "role-update", "role-probe",
		"ping", "pong", "inquire", "heard", "unheard",
		"request", "begin", "switch", "ready-ack", "refuse", "restore", "restore-ack",
	}, k)
}

// A Signal is any message about links and roles. Each carries the sender's
// status, so that each can correct what a lost one left wrong.
type Signal struct {
	Kind   SignalKind
	ID     uint64
	Status Status
	// Accepted is the highest term that the sender has accepted for the
	// receiver's node, and HolderLive whether it still hears from its holder.
	Accepted   Term
	HolderLive bool
	Reason     string // of a refusal
}

func (s *Signal) fields(c *codec) {
	number(c, &s.Kind)
	number(c, &s.ID)
	s.Status.fields(c)
	number(c, &s.Accepted)
	c.flag(&s.HolderLive)
	c.text(&s.Reason)
}

// A Handover is one page of what a processor leaves to its mate when they swap
// roles. The standby's is its answer to begin; the active's is its ready.
type Handover struct {
	ID    uint64
	Ready bool
	// Status is the sender's, as in a Signal.
	Status      Status
	Page, Pages uint16
	Marks       []Mark
}

// MarksPerPage is how many marks a Handover holds within [MinMTU].
const MarksPerPage = 12

func (h *Handover) fields(c *codec) {
	number(c, &h.ID)
	c.flag(&h.Ready)
	h.Status.fields(c)
	number(c, &h.Page)
	number(c, &h.Pages)
	list(c, &h.Marks, (*Mark).fields)
}

// A Mark says exactly how far an application got in a stream.
type Mark struct {
	Sender Tag
	Lane   Lane
	Epoch  uint32 // the last under which this side of the node was the member
	// Messages below Consumed are done with. Those below Seen may have been
	// shown to an application.
	Consumed, Seen uint64
}

func (m *Mark) fields(c *codec) {
	number(c, &m.Sender)
	number(c, &m.Lane)
	number(c, &m.Epoch)
	number(c, &m.Consumed)
	number(c, &m.Seen)
}
