package wire

import "time"

// AckVersion is the newest format of [Ack] and [Nak] that this code speaks.
const AckVersion = 1

// MaxWindow is the most frames that one stream holds at either end.
const MaxWindow = 1024

// MaxRanges is how many ranges an Ack or a Nak holds within [MinMTU].
const MaxRanges = 24

// A Session names one membership of one stream. Each join begins a new epoch,
// and records of other epochs change nothing.
type Session struct {
	Lane  Lane
	Epoch uint32
}

func (s *Session) fields(c *codec) {
	number(c, &s.Lane)
	number(c, &s.Epoch)
}

// AckConditions say when a member acknowledges unasked. Zero switches one off.
type AckConditions struct {
	Messages uint32   // after this many
	Micros   uint32   // this long after its last ACK
	Priority Priority // at once, for a message of this priority or above
}

// Delay returns Micros as a duration.
func (a *AckConditions) Delay() time.Duration { return time.Duration(a.Micros) * time.Microsecond }

// A Join offers a stream to a member, and states the session's terms. An Ack
// accepts it, and a Leave refuses it.
type Join struct {
	Session
	Name   string
	Target Addr   // the processor or the role that the stream is for
	Group  uint16 // the group's id, or zero for a connection
	// Authority is the stream's and Status its sender's. TargetTerm is the
	// highest term that the sender has accepted for the member's node.
	Authority
	Status     Status
	TargetTerm Term

	// Frame is the first frame to receive, FrameFirst the id of the first
	// message that begins in it, and Start the first message to deliver.
	Frame      Seq
	FrameFirst uint64
	Start      uint64
	// Lost, unless zero, is the first of the messages just before Start that
	// the sender gave up on.
	Lost uint64
	// Messages below Sent may have reached a member, most recently under
	// epoch Prior. A member that does not know what became of that epoch
	// flags them as possible repeats.
	Sent  uint64
	Prior uint32

	Ack         AckConditions
	AckVersion  uint8 // the newest that the sender speaks
	StallMillis uint32

	// The rest is for groups. Every other member has the frames before Stable.
	Stable Seq
	// Recall asks for a History instead of a session.
	Recall bool
	// Follows, unless zero, is the stream whose ids this one goes on with, from
	// Resumed on.
	Follows, Resumed uint64
	// Snapshots, unless zero, names the service that gives the group's state.
	Snapshots uint64

	// Origin, unless zero, says that the stream may outlive its sender's incarnation,
	// and names it in each of its lives.
	Origin Origin
	// Instance is the version of the listing of the listener that is preferred.
	Instance uint32
	// Subscribers is how many a member had when it, or the sender, restarted. It
	// gives them a moment to come back, and they go on where they were.
	Subscribers uint8
}

// An Origin is the incarnation and the lane in which a stream began.
type Origin struct {
	Sender Tag
	Lane   Lane
}

func (o *Origin) fields(c *codec) {
	added(c, &o.Sender, number)
	added(c, &o.Lane, number)
}

// ID returns what applications call the stream.
func (o Origin) ID() uint64 { return uint64(o.Sender) + uint64(o.Lane) }

// Replays reports whether the session begins with messages that were sent before.
func (j *Join) Replays() bool { return j.Sent > j.Start }

func (j *Join) fields(c *codec) {
	j.Session.fields(c)
	c.text(&j.Name)
	number(c, &j.Target)
	number(c, &j.Group)
	j.Authority.fields(c)
	j.Status.fields(c)
	number(c, &j.TargetTerm)
	number(c, &j.Frame)
	number(c, &j.FrameFirst)
	number(c, &j.Start)
	number(c, &j.Lost)
	number(c, &j.Sent)
	number(c, &j.Prior)
	number(c, &j.Ack.Messages)
	number(c, &j.Ack.Micros)
	number(c, &j.Ack.Priority)
	number(c, &j.AckVersion)
	number(c, &j.StallMillis)
	number(c, &j.Stable)
	c.flag(&j.Recall)
	number(c, &j.Follows)
	number(c, &j.Resumed)
	number(c, &j.Snapshots)
	j.Origin.fields(c)
	added(c, &j.Instance, number)
	added(c, &j.Subscribers, number)
}

// A Range is Count frames from First on.
type Range struct {
	First Seq
	Count uint16
}

func (r *Range) fields(c *codec) {
	number(c, &r.First)
	number(c, &r.Count)
}

// A Span is the messages from First up to, but not including, End.
type Span struct{ First, End uint64 }

// Empty reports whether the span has no message.
func (s Span) Empty() bool { return s.End <= s.First }

// Union returns the smallest span that covers both.
func (s Span) Union(other Span) Span {
	switch {
	case s.Empty():
		return other
	case other.Empty():
		return s
	}
	return Span{min(s.First, other.First), max(s.End, other.End)}
}

func (s *Span) fields(c *codec) {
	number(c, &s.First)
	number(c, &s.End)
}

// An Ack tells a sender how far a member has come. The member's id is the
// frame's source.
type Ack struct {
	Session
	Version  uint8
	Received Seq    // every frame before it has arrived
	Limit    Seq    // the first frame that there is no room for
	Consumed uint64 // every message before it is consumed
	// Abandoned are messages that Consumed passed although one of the card's
	// several subscribers closed or stalled without them.
	Abandoned Span
	// Keeping asks for a Poll, to learn which frames it need no longer keep.
	Keeping bool
	Slowest uint32  // the id of the process that is furthest behind
	Ranges  []Range // frames beyond Received that have arrived too
	// Unread is set while an application has yet to consume the notice that
	// began the session.
	Unread bool
	// LateMicros is the longest that the member has allowed for frames that are
	// overtaken. When it rises, some that it asked for were not lost.
	LateMicros uint16
	// Subscribers is how many applications get a group there. Returns is set if all
	// that get the stream would outlive a restart of the member.
	Subscribers uint8
	Returns     bool
}

// Stuck reports whether the member has the frame at Limit, but no memory for
// the message that begins in it.
func (a *Ack) Stuck() bool { return a.Limit.Before(a.Received) }

func (a *Ack) fields(c *codec) {
	a.Session.fields(c)
	number(c, &a.Version)
	number(c, &a.Received)
	number(c, &a.Limit)
	number(c, &a.Consumed)
	a.Abandoned.fields(c)
	c.flag(&a.Keeping)
	number(c, &a.Slowest)
	list(c, &a.Ranges, (*Range).fields)
	added(c, &a.Unread, (*codec).flag)
	added(c, &a.LateMicros, number)
	added(c, &a.Subscribers, number)
	added(c, &a.Returns, (*codec).flag)
}

// A Nak asks for missing frames.
type Nak struct {
	Session
	Ranges []Range
}

func (n *Nak) fields(c *codec) {
	n.Session.fields(c)
	list(c, &n.Ranges, (*Range).fields)
}

// A Poll asks a member for an Ack. It also serves as the window probe.
type Poll struct {
	Session
	Next Seq // every frame before it has been sent, which reveals a lost tail
	// Flush asks for another Ack as soon as the messages below it are consumed.
	Flush  uint64
	Stable Seq // every member has the frames before it
}

// GrantsTurn reports whether the member, which is stuck at the frame Next, may
// take its turn for memory, for the message that begins there.
func (p *Poll) GrantsTurn() bool { return p.Next.Before(p.Stable) }

func (p *Poll) fields(c *codec) {
	p.Session.fields(c)
	number(c, &p.Next)
	number(c, &p.Flush)
	number(c, &p.Stable)
}

// A Reason says why a member is not in a stream.
type Reason uint8

// The reasons.
const (
	ReasonNone Reason = iota
	ReasonNoReceiver
	ReasonWrongRole
	ReasonBusy
	ReasonFull
	ReasonFenced
	ReasonVersion
	ReasonMalformed
	ReasonUnknown
	ReasonStalled
	ReasonLagging
	ReasonSilent
	ReasonRestarted
	ReasonBlackHole
	ReasonRemoved
	ReasonClosed
	ReasonAbandoned
	ReasonExpired
	ReasonTooLarge // of a datagram; it is never sent
	ReasonDied     // of a notice to an application; nor is this
)

func (r Reason) String() string {
	return enumName([]string{
		ReasonNone:       "no answer yet",
		ReasonNoReceiver: "no application receives under this name",
		ReasonWrongRole:  "not in the role addressed",
		ReasonBusy:       "it is still finishing earlier messages",
		ReasonFull:       "at its limit of streams",
		ReasonFenced:     "the sender's term is over",
		ReasonVersion:    "no common ACK version",
		ReasonMalformed:  "the stream is malformed",
		ReasonUnknown:    "it does not know the stream",
		ReasonStalled:    "consumed nothing for the stall time",
		ReasonLagging:    "lagged too far",
		ReasonSilent:     "unreachable",
		ReasonRestarted:  "shut down or restarted",
		ReasonBlackHole:  "control frames get through but data frames do not: check the path's MTU",
		ReasonRemoved:    "removed from the group",
		ReasonClosed:     "the sender closed the stream",
		ReasonAbandoned:  "one of its subscribers stalled or closed",
		ReasonExpired:    "the sender's hold time ran out",
		ReasonTooLarge:   "too large for its MTU",
		ReasonDied:       "the sender died, or lost its role",
	}, r)
}

// A Leave is a member's word that it is not in a session.
type Leave struct {
	Session
	Reason Reason
	// Refused is set if it never was, so that it has seen nothing under it.
	Refused   bool
	Consumed  uint64
	Abandoned Span
}

func (l *Leave) fields(c *codec) {
	l.Session.fields(c)
	number(c, &l.Reason)
	c.flag(&l.Refused)
	number(c, &l.Consumed)
	l.Abandoned.fields(c)
}

// An End is a sender's word that a session is over. A Leave confirms it.
// After [ReasonClosed] the member may forget the stream.
type End struct {
	Session
	Reason Reason
	Next   uint64 // the member was due every message below it
	// Ragged is set if a closed group's members may have different frames.
	Ragged bool
	// Died is set if it was not the application that closed the stream.
	Died bool
	// The rest names a closed stream to a member that may not know its lane, since
	// either has restarted.
	Origin Origin
	Name   string
	Group  bool
}

func (e *End) fields(c *codec) {
	e.Session.fields(c)
	number(c, &e.Reason)
	number(c, &e.Next)
	c.flag(&e.Ragged)
	added(c, &e.Died, (*codec).flag)
	e.Origin.fields(c)
	added(c, &e.Name, (*codec).text)
	added(c, &e.Group, (*codec).flag)
}

// An Invite says that an application now receives under a name, so that
// senders that were refused need not wait out their back-off.
type Invite struct{ Name string }

func (i *Invite) fields(c *codec) { c.text(&i.Name) }

// A Tail orders a new active's stream behind its mate's. The active asks
// whether the mate is still finishing an older stream of the same name and
// target. The mate answers, with Clear set, only once it is not.
type Tail struct {
	Lane   Lane
	Name   string
	Target Addr // zero for a group
	Term   uint32
	Clear  bool
}

func (t *Tail) fields(c *codec) {
	number(c, &t.Lane)
	c.text(&t.Name)
	number(c, &t.Target)
	number(c, &t.Term)
	c.flag(&t.Clear)
}
