package fastpath

import (
	"cmp"
	"slices"
	"time"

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
	// A processor is given up after this many requests in a row go unanswered,
	// about a third of a second. They are counted, since the asker may be the
	// one that stalls.
	salvageTries = 18
	// Frames stay on offer for keepAfter link tolerances, for a member that loses
	// the sender later, and for keepMargin more, for one that has to give others
	// up first.
	keepAfter  = 2
	keepMargin = 3 * salvageTries * silenceRetryLimit
	fetchBatch = 64
)

// A salvage is the ending of one lost sender's groups.
type salvage struct {
	path    *Path
	sender  *control.Peer
	streams []*inbound // frozen, and not yet ended
	keeps   []*keep    // by lane
	// Until patientUntil, others may not yet have noticed that the sender is silent.
	patientUntil time.Duration

	pass      uint32
	survivors []*survivor
	doubtful  bool // someone has been given up in this pass

	timer control.Timer
	due   bool
}

// A survivor is another processor that may keep some of the frames.
type survivor struct {
	peer     *control.Peer
	after    wire.Lane // its next page
	answered bool
	asking   asking
}

// asking paces the repeats of a request.
type asking struct {
	at    time.Duration
	tries int
}

// A rescue is a frozen stream's part in a salvage.
type rescue struct {
	salvage *salvage
	reason  wire.Reason
	ending  *wire.End // the sender's last word, if it had one
	// The frames up to target are to be had from source.
	source          *survivor
	target, fetched wire.Seq
	asking          asking
	horizon         wire.Seq // no member can have got beyond it
}

// freeze stops a group's stream at what has come in order, and starts to ask
// the other members for more.
func (in *inbound) freeze(reason wire.Reason) {
	if !in.active || in.rescue != nil {
		return
	}
	if in.group == 0 || in.early() {
		in.leave(reason)
		return
	}
	s := in.path.salvageOf(in.key.sender)
	if s == nil {
		s = &salvage{path: in.path, sender: in.peer}
		s.timer.Fire = func() { s.due = true }
		in.path.salvages = append(in.path.salvages, s)
	}
	if reason == wire.ReasonSilent {
		s.patientUntil = in.path.Now + keepAfter*in.path.LinkTolerance
	}
	in.rescue = &rescue{salvage: s, reason: reason, horizon: in.received + maxWindow, target: in.received, fetched: in.received}
	s.streams = append(s.streams, in)
	at, _ := slices.BinarySearchFunc(s.keeps, in.keep, func(a, b *keep) int { return cmp.Compare(a.lane, b.lane) })
	s.keeps, in.keep.dropAt = slices.Insert(s.keeps, at, in.keep), control.Never
	s.survivors, s.due = nil, true // whoever has answered was not asked about this one
}

func (p *Path) salvageOf(sender wire.Tag) *salvage {
	i := slices.IndexFunc(p.salvages, func(s *salvage) bool { return s.sender.Incarnation.Tag() == sender })
	if i < 0 {
		return nil
	}
	return p.salvages[i]
}

// Salvaged returns the lost incarnation that sealed a relayed frame, and its seal.
func (p *Path) Salvaged(h *wire.Header) (*control.Peer, *wire.Seal) {
	for _, s := range p.salvages {
		if seal := s.sender.Seals.Find(h.Seal); seal != nil && s.sender.Addr == h.Source {
			return s.sender, seal
		}
	}
	return nil, nil
}

// KeysChanged renews the seals of lost senders, which the directory may have dropped.
func (p *Path) KeysChanged() {
	for _, s := range p.salvages {
		s.sender.Seals = wire.NewSeals(p.Keys, s.sender.Incarnation)
	}
}

// salvaging reports whether a stream of that name from that logical node has
// yet to end, which a later stream must wait for.
func (p *Path) salvaging(node wire.Addr, name string) bool {
	return slices.ContainsFunc(p.salvages, func(s *salvage) bool {
		return s.sender.Addr.Node() == node && slices.ContainsFunc(s.streams, func(in *inbound) bool { return in.name == name })
	})
}

func (p *Path) runSalvages() {
	p.salvages = slices.DeleteFunc(p.salvages, func(s *salvage) bool { return s.due && s.run() })
}

// run reports whether the salvage is over.
func (s *salvage) run() (over bool) {
	p := s.path
	s.due = false
	s.dropKeeps()
	if len(s.streams) > 0 {
		if s.survivors == nil {
			s.beginPass(p.Roster)
		}
		if due := min(s.ask(), s.fetch()); due != control.Never {
			p.timers.Set(&s.timer, due)
			return false
		}
		if s.doubtful {
			s.nextPass()
			p.timers.Set(&s.timer, p.Now)
			return false
		}
		if s.conclude(); len(s.streams) > 0 {
			p.timers.Set(&s.timer, p.Now+memoryRetry)
			return false
		}
	}
	p.timers.Set(&s.timer, s.dropKeeps())
	return len(s.keeps) == 0
}

// dropKeeps frees those that have been on offer for long enough, and returns when
// the next has. Each has its own time, since a live sender may keep adding more.
func (s *salvage) dropKeeps() time.Duration {
	due := control.Never
	s.keeps = slices.DeleteFunc(s.keeps, func(k *keep) bool {
		if s.path.Now < k.dropAt {
			due = min(due, k.dropAt)
			return false
		}
		k.trim(k.end())
		return true
	})
	return due
}

func (s *salvage) beginPass(peers []*control.Peer) {
	s.pass++
	s.survivors, s.doubtful = []*survivor{}, false
	for _, peer := range peers {
		if peer.Up && peer != s.path.Self && peer.Addr != s.sender.Addr {
			s.survivors = append(s.survivors, &survivor{peer: peer})
		}
	}
	for _, in := range s.streams {
		in.dropStrays()
		in.rescue.source, in.rescue.target = nil, in.received
	}
}

// dropStrays frees the frames beyond the first one missing. They are offered to
// nobody, so they must not carry this member past the others.
func (in *inbound) dropStrays() {
	for i := int(in.received - in.base); i < in.window.Len(); i++ {
		in.vacate(in.window.At(i))
	}
}

func (s *salvage) nextPass() {
	peers := make([]*control.Peer, len(s.survivors))
	for i, v := range s.survivors {
		peers[i] = v.peer
	}
	s.beginPass(peers)
}

// repeat reports whether a request to v is due, giving v up if it has had enough.
func (s *salvage) repeat(a *asking, v *survivor) bool {
	now := s.path.Now
	if now < a.at {
		return false
	}
	if a.tries == salvageTries || v.peer.Gone {
		s.survivors, s.doubtful = remove(s.survivors, v), true
		return false
	}
	a.at = now + backoff(retryBase, a.tries, silenceRetryLimit)
	a.tries++
	return true
}

// ask goes on with the pass, and returns when it is next due.
func (s *salvage) ask() time.Duration {
	due := control.Never
	for _, v := range slices.Clone(s.survivors) {
		if v.answered {
			continue
		}
		if s.repeat(&v.asking, v) {
			s.path.Wire.Send(v.peer, &wire.Holdings{Sender: s.sender.Incarnation.Tag(), Pass: s.pass, After: v.after})
		}
		due = min(due, v.asking.at)
	}
	return due
}

// fetch asks for what each stream lacks, and returns when it is next due.
func (s *salvage) fetch() time.Duration {
	due := control.Never
	for _, in := range s.streams {
		r := in.rescue
		if !in.received.Before(r.target) || !slices.Contains(s.survivors, r.source) {
			continue
		}
		if !in.received.Before(r.fetched) {
			r.asking = asking{}
		}
		if s.repeat(&r.asking, r.source) {
			r.fetched = earlier(r.target, in.received+fetchBatch)
			missing := wire.Range{First: in.received, Count: uint16(r.fetched - in.received)}
			s.path.Wire.Send(r.source.peer, &wire.Fetch{Sender: in.key.sender, Holding: wire.Holding{Lane: in.key.lane, Range: missing}})
		}
		due = min(due, r.asking.at)
	}
	return due
}

// conclude ends the streams, but for those that wait for memory, and lets their
// successors in.
func (s *salvage) conclude() {
	p := s.path
	for _, in := range slices.Clone(s.streams) {
		if in.waiting {
			continue
		}
		r := in.rescue
		if r.ending != nil {
			in.reportEnd(r.ending)
		}
		in.leave(r.reason)
		if r.ending != nil {
			in.forget()
		}
		for _, addr := range s.sender.Addr.Processors() {
			if peer := p.Peers[addr]; peer != nil && peer.Linked {
				p.Wire.Send(peer, &wire.Invite{Name: in.name})
			}
		}
	}
}

// release ends a stream's part in its salvage, which goes on offering its frames.
func (r *rescue) release(in *inbound) {
	s := r.salvage
	s.streams, s.due = remove(s.streams, in), true
	in.keep.dropAt = s.path.Now + keepAfter*s.path.LinkTolerance + keepMargin
}

func (p *Path) holdingsRecord(from *control.Peer, h *wire.Holdings) {
	s := p.salvageOf(h.Sender)
	if h.Answer {
		if s != nil && h.Pass == s.pass {
			s.answered(from, h)
		}
		return
	}
	answer := wire.Holdings{Sender: h.Sender, Pass: h.Pass, After: h.After, Answer: true}
	answer.Live = slices.ContainsFunc(p.streams, func(in *inbound) bool {
		return in.key.sender == h.Sender && in.group != 0 && in.active && in.rescue == nil
	})
	for _, k := range s.keepsAfter(h.After) {
		if answer.More = len(answer.List) == wire.HoldingsPerPage; answer.More {
			break
		}
		if k.frames.Len() > 0 {
			answer.List = append(answer.List, k.holding())
		}
	}
	p.Wire.Send(from, &answer)
}

func (s *salvage) keepsAfter(lane wire.Lane) []*keep {
	if s == nil {
		return nil
	}
	at, _ := slices.BinarySearchFunc(s.keeps, lane+1, func(k *keep, lane wire.Lane) int { return cmp.Compare(k.lane, lane) })
	return s.keeps[at:]
}

func (s *salvage) answered(from *control.Peer, h *wire.Holdings) {
	i := slices.IndexFunc(s.survivors, func(v *survivor) bool { return v.peer == from })
	if i < 0 || h.After != s.survivors[i].after {
		return
	}
	v := s.survivors[i]
	for _, held := range h.List {
		v.after = held.Lane
		in, end := s.path.byKey[streamKey{h.Sender, held.Lane}], held.First+wire.Seq(held.Count)
		if in != nil && in.rescue != nil && in.received.Within(held.First, end) && end != in.rescue.target && end.Within(in.rescue.target, in.rescue.horizon) {
			in.rescue.source, in.rescue.target, in.rescue.fetched = v, end, in.received
		}
	}
	if s.due = true; h.Live && !h.More {
		if v.after = 0; s.path.Now < s.patientUntil {
			v.asking.tries = min(v.asking.tries, salvageTries/3)
		}
	} else {
		v.answered, v.asking = !h.More, asking{}
	}
}

func (p *Path) fetchRecord(from *control.Peer, f *wire.Fetch) {
	s := p.salvageOf(f.Sender)
	for _, k := range s.keepsAfter(f.Lane - 1) {
		if k.lane != f.Lane {
			break
		}
		for seq := f.First; seq-f.First < wire.Seq(f.Count) && seq-k.first < wire.Seq(k.frames.Len()) && p.Wire.Room() > 0; seq++ {
			k.relay(seq, s.sender, from)
		}
	}
}
