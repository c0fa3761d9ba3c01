package recovery

import (
	"cmp"
	"slices"
	"time"

	"github.com/midplane-net/midplane/fastpath/memory"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// When a group's sender is lost, its members agree on where the stream ends: at
// the furthest that any of them got. There is no coordinator to fail.
//
// Each member first freezes: it takes no more frames from the sender, so the
// furthest point is fixed. It then asks every other processor what it keeps,
// and fetches what it lacks. A pass in which everyone asked has answered, frozen,
// settles it. If someone falls silent instead, another pass follows without it,
// since it may have given its frames to a third.

const (
	// A processor is given up after maxTries requests in a row go unanswered,
	// about a third of a second. They are counted, since the asker may be the
	// one that stalls.
	maxTries   = 18
	retryBase  = time.Millisecond
	retryLimit = 25 * time.Millisecond
	// Frames stay on offer for keepAfter link tolerances, for a member that loses
	// the sender later, and for keepMargin more, for one that has to give others
	// up first.
	keepAfter  = 2
	keepMargin = 3 * maxTries * retryLimit
	fetchBatch = 64
)

// A Stream is the receiving end of a group, as an agreement needs it.
type Stream interface {
	// Received returns the first frame that is missing.
	Received() wire.Seq
	// DropStrays frees the frames beyond that. They are offered to nobody, so they
	// must not carry this member past the others.
	DropStrays()
	// Conclude ends the session, unless a frame still waits for memory.
	Conclude()
}

// Agreements are those of one node: one for each lost sender.
type Agreements struct {
	*control.Env
	// Live reports whether this node still takes a group's frames from that sender.
	Live func(sender wire.Tag) bool

	list    []*agreement
	scratch [wire.MaxMTU]byte
}

// An agreement is the ending of one lost sender's groups.
type agreement struct {
	*Agreements
	sender *control.Peer
	frozen []*Frozen // and not yet ended
	kept   []*Kept   // by lane
	// Until patientUntil, others may not yet have noticed that the sender is silent.
	patientUntil time.Duration
	due          time.Duration

	pass      uint32
	standing  standing
	survivors []*survivor
}

// A standing is what the present pass is worth. Another frozen stream voids it:
//
//	void --all are asked--> sound --all have answered, and all is fetched--> streams end
//	                         | ^
//	          one is given up v | the rest have answered: the next pass
//	                       doubtful
type standing uint8

const (
	void standing = iota
	sound
	doubtful
)

// A survivor is another processor that may keep some of the frames.
type survivor struct {
	peer     *control.Peer
	after    wire.Lane // its next page
	answered bool
	asking   control.Retry
}

// Frozen is a stream's part in an agreement.
type Frozen struct {
	// The frames before Target are to be had from source.
	Target  wire.Seq
	source  *survivor
	fetched wire.Seq
	asking  control.Retry
	horizon wire.Seq // no member can have got beyond it

	agreement *agreement
	stream    Stream
	name      string
	kept      *Kept
}

// Freeze starts to ask the other members for what follows a stream's kept frames.
// With silent set, they may not have lost the sender yet.
func (all *Agreements) Freeze(sender *control.Peer, name string, stream Stream, kept *Kept, silent bool) *Frozen {
	a := all.about(sender.Incarnation.Tag())
	if a == nil {
		a = &agreement{Agreements: all, sender: sender}
		all.list = append(all.list, a)
	}
	if silent {
		a.patientUntil = all.Now + keepAfter*all.LinkTolerance
	}
	received := stream.Received()
	f := &Frozen{Target: received, fetched: received, horizon: received + wire.MaxWindow, agreement: a, stream: stream, name: name, kept: kept}
	a.frozen, a.kept, kept.dropAt = append(a.frozen, f), slices.Insert(a.kept, a.firstKept(kept.lane), kept), control.Never
	a.standing, a.survivors, a.due = void, nil, 0 // whoever has answered was not asked about this one
	return f
}

// Progressed says that a frame has come.
func (f *Frozen) Progressed() { f.agreement.due = 0 }

// Release ends the stream's part. Its frames stay on offer for a while.
func (f *Frozen) Release() {
	a := f.agreement
	a.frozen, a.due = control.Without(a.frozen, f), 0
	f.kept.dropAt = a.Now + keepAfter*a.LinkTolerance + keepMargin
}

func (all *Agreements) about(sender wire.Tag) *agreement {
	for _, a := range all.list {
		if a.sender.Incarnation.Tag() == sender {
			return a
		}
	}
	return nil
}

// firstKept returns the index of the first kept stream from that lane on.
func (a *agreement) firstKept(lane wire.Lane) int {
	at, _ := slices.BinarySearchFunc(a.kept, lane, func(k *Kept, lane wire.Lane) int { return cmp.Compare(k.lane, lane) })
	return at
}

// LostSender returns the lost incarnation that sealed a relayed frame, and its seal.
func (all *Agreements) LostSender(h *wire.Header) (*control.Peer, *wire.Seal) {
	for _, a := range all.list {
		if seal := a.sender.Seals.Find(h.Seal); seal != nil && a.sender.Addr == h.Source {
			return a.sender, seal
		}
	}
	return nil, nil
}

// KeysChanged renews the seals of lost senders, which the directory may have dropped.
func (all *Agreements) KeysChanged() {
	for _, a := range all.list {
		a.sender.Seals = wire.NewSeals(all.Keys, a.sender.Incarnation)
	}
}

// Pending reports whether a stream of that name from that logical node has yet
// to end, which a later stream must wait for.
func (all *Agreements) Pending(node wire.Addr, name string) bool {
	return slices.ContainsFunc(all.list, func(a *agreement) bool {
		return a.sender.Addr.Node() == node && slices.ContainsFunc(a.frozen, func(f *Frozen) bool { return f.name == name })
	})
}

// Run does what is due.
func (all *Agreements) Run() {
	all.list = slices.DeleteFunc(all.list, func(a *agreement) bool {
		if all.Now >= a.due {
			a.due = control.Never
			next := a.run() // which may itself make more work
			a.due = min(a.due, next)
		}
		return len(a.kept) == 0
	})
}

// Deadline returns when Run is next due.
func (all *Agreements) Deadline() time.Duration {
	due := control.Never
	for _, a := range all.list {
		due = min(due, max(a.due, all.Now))
	}
	return due
}

// run returns when it is next due.
func (a *agreement) run() time.Duration {
	if a.dropKept(); len(a.frozen) > 0 {
		if a.standing == void {
			a.beginPass(a.Roster)
		}
		if due := min(a.ask(), a.fetch()); due != control.Never {
			return due
		}
		if a.standing == doubtful {
			a.nextPass()
			return a.Now
		}
		if a.conclude(); len(a.frozen) > 0 {
			return a.Now + memory.Retry
		}
	}
	return a.dropKept()
}

// dropKept frees what has been on offer for long enough, and returns when the next
// has. Each stream has its own time, since a live sender may keep adding more.
func (a *agreement) dropKept() time.Duration {
	due := control.Never
	a.kept = slices.DeleteFunc(a.kept, func(k *Kept) bool {
		if a.Now < k.dropAt {
			due = min(due, k.dropAt)
			return false
		}
		k.Clear()
		return true
	})
	return due
}

func (a *agreement) beginPass(peers []*control.Peer) {
	a.pass++
	a.standing, a.survivors = sound, nil
	for _, peer := range peers {
		if peer.Up && peer != a.Self && peer.Addr != a.sender.Addr {
			a.survivors = append(a.survivors, &survivor{peer: peer})
		}
	}
	for _, f := range a.frozen {
		f.stream.DropStrays()
		f.source, f.Target = nil, f.stream.Received()
	}
}

func (a *agreement) nextPass() {
	peers := make([]*control.Peer, len(a.survivors))
	for i, v := range a.survivors {
		peers[i] = v.peer
	}
	a.beginPass(peers)
}

// repeat reports whether a request to v is due, giving v up if it has had enough.
func (a *agreement) repeat(asking *control.Retry, v *survivor) bool {
	if a.Now >= asking.At && (asking.Tries == maxTries || v.peer.Gone) {
		a.standing, a.survivors = doubtful, control.Without(a.survivors, v)
		return false
	}
	return asking.Due(a.Now, retryBase, retryLimit)
}

// ask goes on with the pass, and returns when it is next due.
func (a *agreement) ask() time.Duration {
	due := control.Never
	for _, v := range slices.Clone(a.survivors) {
		if v.answered {
			continue
		}
		if a.repeat(&v.asking, v) {
			a.Wire.Send(v.peer, &wire.Holdings{Sender: a.sender.Incarnation.Tag(), Pass: a.pass, After: v.after})
		}
		due = min(due, v.asking.At)
	}
	return due
}

// fetch asks for what each stream lacks, and returns when it is next due.
func (a *agreement) fetch() time.Duration {
	due := control.Never
	for _, f := range a.frozen {
		received := f.stream.Received()
		if !received.Before(f.Target) || !slices.Contains(a.survivors, f.source) {
			continue
		}
		if !received.Before(f.fetched) {
			f.asking = control.Retry{}
		}
		if a.repeat(&f.asking, f.source) {
			f.fetched = f.Target.Min(received + fetchBatch)
			missing := wire.Range{First: received, Count: uint16(f.fetched - received)}
			a.Wire.Send(f.source.peer, &wire.Fetch{Sender: a.sender.Incarnation.Tag(), Lane: f.kept.lane, Range: missing})
		}
		due = min(due, f.asking.At)
	}
	return due
}

// conclude ends the streams that can end, and lets their successors in.
func (a *agreement) conclude() {
	for _, f := range slices.Clone(a.frozen) {
		if f.stream.Conclude(); f.kept.dropAt == control.Never {
			continue
		}
		for _, addr := range a.sender.Addr.Processors() {
			if peer := a.Peers[addr]; peer != nil && peer.Linked {
				a.Wire.Send(peer, &wire.Invite{Name: f.name})
			}
		}
	}
}

// Holdings takes a question about a lost sender's frames, or an answer.
func (all *Agreements) Holdings(from *control.Peer, h *wire.Holdings) {
	a := all.about(h.Sender)
	if h.Answer {
		if a != nil && h.Pass == a.pass {
			a.answered(from, h)
		}
		return
	}
	answer := wire.Holdings{Sender: h.Sender, Pass: h.Pass, After: h.After, Answer: true, Live: all.Live(h.Sender)}
	for _, k := range a.keptFrom(h.After + 1) {
		if answer.More = len(answer.List) == wire.HoldingsPerPage; answer.More {
			break
		}
		if k.Len() > 0 {
			answer.List = append(answer.List, wire.Holding{Lane: k.lane, First: k.first, Count: uint16(k.Len())})
		}
	}
	all.Wire.Send(from, &answer)
}

func (a *agreement) keptFrom(lane wire.Lane) []*Kept {
	if a == nil {
		return nil
	}
	return a.kept[a.firstKept(lane):]
}

func (a *agreement) answered(from *control.Peer, h *wire.Holdings) {
	i := slices.IndexFunc(a.survivors, func(v *survivor) bool { return v.peer == from })
	if i < 0 || h.After != a.survivors[i].after {
		return
	}
	v := a.survivors[i]
	for _, held := range h.List {
		v.after = held.Lane
		for _, f := range a.frozen {
			end := held.First + wire.Seq(held.Count)
			if f.kept.lane == held.Lane && f.stream.Received().Within(held.First, end) && end != f.Target && end.Within(f.Target, f.horizon) {
				f.source, f.Target, f.fetched = v, end, f.stream.Received()
			}
		}
	}
	if a.due = 0; !h.Live || h.More {
		v.answered, v.asking = !h.More, control.Retry{}
	} else if v.after = 0; a.Now < a.patientUntil {
		v.asking.Tries = min(v.asking.Tries, maxTries/3)
	}
}

// Fetch relays the frames that another member asks for.
func (all *Agreements) Fetch(from *control.Peer, f *wire.Fetch) {
	a := all.about(f.Sender)
	for _, k := range a.keptFrom(f.Lane) {
		for seq := f.First; k.lane == f.Lane && seq-f.First < wire.Seq(f.Count) && seq-k.first < wire.Seq(k.Len()) && all.Wire.Room() > 0; seq++ {
			all.relay(k, seq, a.sender, from)
		}
	}
}
