package sim

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// A script is a fuzzer's input. It yields zeros once it is used up.
type script []byte

func (s *script) next() (b int) {
	if len(*s) > 0 {
		b, *s = int((*s)[0]), (*s)[1:]
	}
	return b
}

// alter changes a few bytes, mostly by a little, so that much still makes sense.
func (s *script) alter(b []byte) {
	for edits := s.next() % 4; edits > 0 && len(b) > 0; edits-- {
		at, value := s.next()%len(b), s.next()
		switch s.next() % 5 {
		case 0:
			b[at] = byte(value)
		case 1:
			b[at] ^= 0x80
		case 2:
			copy(b[at:], slices.Repeat([]byte{byte(-(value % 2))}, 8))
		default:
			b[at] += byte(value%5 - 2)
		}
	}
}

func addScripts(f *testing.F, count uint64) {
	for seed := range count {
		b := make([]byte, 1000)
		_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(b) // it never fails
		f.Add(b)
	}
}

// A siege is a chassis with streams of every kind to and from lineA.
type siege struct {
	*scene
	publishers []*Publisher
	recording  bool // only while the script can pick from the frames
	sent       int
}

const siegeTolerance = 100 * ms

func newSiege(t *testing.T) *siege {
	s := &siege{scene: stage(t, control.Settings{LinkTolerance: siegeTolerance, HangTimeout: siegeTolerance, SwitchoverTimeout: siegeTolerance})}
	s.Watch = s.watch
	s.boot(rp1, rp2, lineA, lineB)
	s.recording = true
	for _, card := range s.cards {
		card.Subscribe("service", false)
		card.Subscribe("group", true)
	}
	for _, from := range []wire.Addr{rp1, lineA} {
		group := groupSpec(rp, lineA, lineB)
		group.Resume = true
		s.publishers = append(s.publishers, s.Card(from).Publish(group, 0))
	}
	s.publishers = append(s.publishers, s.connect(lineA, rp), s.connect(rp1, lineA), s.connect(lineB, lineA))
	s.loseData(2, rp1, lineA, lineB)
	for _, p := range s.publishers {
		s.deliver(p, 2, 2*full)
	}
	s.Lose = nil
	return s
}

func (s *siege) watch(_ *Card, _ int, frame []byte) {
	const storm = 30_000
	var h wire.Header
	if parse(&h, frame); h.Kind == wire.KindProbe {
		return
	}
	if s.sent++; s.sent == storm {
		s.failf("a storm of frames, such as %v", Decode(frame, s.now))
	}
	if s.recording {
		s.frames = append(s.frames, Decode(frame, s.now))
	}
}

// pass lets time go by, with some honest traffic.
func (s *siege) pass(in *script) {
	if p := s.publishers[in.next()%len(s.publishers)]; !p.card.dead {
		p.Send(1, in.next()*20, 0)
	}
	s.run(time.Microsecond << (in.next() % 14))
	for _, card := range s.cards {
		if frames, bytes := card.Fast.Held(); frames > s.Settings.Frames() || bytes > 2*s.Settings.MessageMemory {
			s.t.Fatalf("%v holds %d frames and %d bytes", card.Addr, frames, bytes)
		}
	}
}

// recent picks a frame that was sent, favouring the latest.
func (s *siege) recent(in *script, chosen func(*Frame) bool) *Frame {
	skip := in.next() >> (in.next() % 8)
	var found *Frame
	for _, f := range slices.Backward(s.frames) {
		if chosen(f) {
			if found, skip = f, skip-1; skip < 0 {
				break
			}
		}
	}
	return found
}

func (s *siege) expectNoLeaks() {
	s.recording = false
	for _, card := range s.cards {
		for _, p := range card.publishers {
			p.Close()
		}
		for _, subscriber := range slices.Clone(card.subscribers) {
			subscriber.Close()
		}
	}
	s.outwaitKeptFrames()
	for _, card := range s.cards {
		s.await(5*time.Second, card.Empty)
	}
}

// outwaitKeptFrames passes the second or so for which the frames of a dead sender
// are kept. Idle keepalives would cost more than all the rest of an input, so the
// cards nap once no stream is left: too briefly to break a link, which could hide a leak.
func (s *siege) outwaitKeptFrames() {
	const nap = siegeTolerance * 6 / 10
	holds := func(card *Card) bool {
		frames, _ := card.Fast.Held()
		return frames > 0
	}
	busy := func(card *Card) bool { return card.Deadline() <= s.now || len(card.Fast.Streams()) > 0 }
	for end := s.now + 2*time.Second; s.now < end && slices.ContainsFunc(s.cards, holds); s.run(ms) {
		if !slices.ContainsFunc(s.cards, busy) {
			for _, card := range s.cards {
				card.Pause(nap, false)
			}
			s.run(nap)
		}
	}
}

// lie has the traitor send an altered record, of any that anyone has sent.
func (s *siege) lie(in *script, traitor *Card) {
	to := traitor.Fast.Peers[[]wire.Addr{rp1, rp2, lineB}[in.next()%3]]
	kind := wire.RecordType(1 + in.next()%int(wire.TypeFetch))
	is := func(r wire.Record) bool { return r.Type() == kind }
	f := s.recent(in, func(f *Frame) bool { return slices.ContainsFunc(f.Records, is) })
	body := append(make([]byte, wire.ControlHeaderSize), byte(kind), 0, 64)
	if f == nil {
		body = append(body, make([]byte, 64)...)
	} else {
		body = new(wire.RecordWriter).Append(body[:wire.ControlHeaderSize], f.Records[slices.IndexFunc(f.Records, is)])
	}
	in.alter(body[wire.ControlHeaderSize+3:])
	for record, err := range new(wire.RecordReader).Records(append(body, make([]byte, wire.TagSize)...)) {
		if err == nil {
			traitor.Do(func() { traitor.Fast.Wire.Send(to, record) })
		}
	}
}

// forge has the traitor seal an arbitrary frame, near those of its own streams.
func (s *siege) forge(in *script, traitor *Card) {
	f := s.recent(in, func(f *Frame) bool { return f.Kind == wire.KindData && f.Source == traitor.Addr })
	f = Decode(f.Bytes, f.At)
	f.Seq += wire.Seq(in.next()%4) + wire.Seq(in.next()/240)<<(in.next()%64)
	payload := make([]byte, in.next()*in.next()%full)
	in.alter(payload[:min(len(payload), 8)])
	frame := slices.Concat(f.Bytes[:s.Ethernet.Size()], make([]byte, mtu))
	body := frame[s.Ethernet.Size():]
	f.Data.Put(body)
	in.alter(body[wire.HeaderSize:wire.DataHeaderSize])
	length := traitor.Fast.Wire.Seal().Close(body, f.Header, wire.DataHeaderSize, payload)
	s.Inject(0, frame[:s.Ethernet.Size()+length])
}

// A card that has the key can spoil streams. It must not be able to crash another
// card, make it spin, or leave it holding anything.
func FuzzAuthenticFrames(f *testing.F) {
	addScripts(f, *scripts)
	f.Fuzz(func(t *testing.T, input []byte) {
		s, in := newSiege(t), script(input[:min(len(input), 4000)])
		traitor := s.Card(lineA)
		s.Betrayed = true
		for len(in) > 0 {
			switch step := in.next(); {
			case step == 255 && s.Card(rp1) != nil:
				s.Card(rp1).Crash()
				s.run(20 * ms)
			case step%4 == 0:
				s.pass(&in)
			case step%4 == 1:
				s.forge(&in, traitor)
			default:
				s.lie(&in, traitor)
			}
		}
		s.run(10 * ms)
		traitor.Crash()
		s.Boot(lineA, mtu)
		if s.Card(rp1) == nil {
			s.Boot(rp1, mtu)
		}
		s.expectNoLeaks()
	})
}

// Without the key, altered and replayed frames change nothing at all.
func FuzzUnauthenticatedFrames(f *testing.F) {
	addScripts(f, *scripts)
	f.Fuzz(func(t *testing.T, input []byte) {
		s, in := newSiege(t), script(input[:min(len(input), 4000)])
		s.Exact = true
		s.ForbidTakeovers()
		for len(in) > 0 {
			frame := slices.Clone(s.recent(&in, func(*Frame) bool { return true }).Bytes)
			in.alter(frame)
			ethernet := s.Ethernet.Size()
			s.Inject(0, frame[:max(ethernet, len(frame)-in.next()/200*in.next())])
			if in.next()%4 == 0 {
				s.pass(&in)
			}
		}
		for _, p := range s.publishers {
			s.deliver(p, 1, 8)
		}
		s.expectNoLeaks()
	})
}
