package wire

// MaxPlanes is the number of interfaces that a processor may have.
const MaxPlanes = 2

// A Hello announces an incarnation, and carries the challenges by which two
// processors come to trust each other. It holds all that is needed to derive
// its own seal.
type Hello struct {
	Incarnation Incarnation
	// Claiming is set until the sender has found its address to be free. It
	// then asks only that another holder of the address speak up.
	Claiming bool
	// Challenge, unless zero, asks the receiver to repeat it as an Answer.
	Challenge uint64
	Answer    uint64
	MTU       uint16
	MACs      []MAC // one for each plane
	Status    Status
	// HangMillis is the sender's hang timeout, which its watchers must allow it.
	HangMillis uint32
	Abilities  Abilities
	// Names is the version of the sender's part of the directory.
	Names   uint32
	Release string
	Keys    []Fingerprint // the first seals
}

// Abilities has a bit for each feature that not every release has, and that a
// peer must know of before it counts on it.
type Abilities uint64

// The abilities.
const (
	CanName    Abilities = 1 << iota // it keeps the directory
	CanRevive                        // it knows a stream again by its [Origin]
	CanInspect                       // it describes itself to other cards

	AllAbilities = CanInspect<<1 - 1
)

func (h *Hello) fields(c *codec) {
	c.array(h.Incarnation[:])
	c.flag(&h.Claiming)
	number(c, &h.Challenge)
	number(c, &h.Answer)
	number(c, &h.MTU)
	list(c, &h.MACs, func(m *MAC, c *codec) { c.array(m[:]) })
	h.Status.fields(c)
	number(c, &h.HangMillis)
	added(c, &h.Abilities, number)
	added(c, &h.Names, number)
	added(c, &h.Release, (*codec).text)
	added(c, &h.Keys, func(c *codec, keys *[]Fingerprint) {
		list(c, keys, func(key *Fingerprint, c *codec) { number(c, key) })
	})
}

// Put writes h into its place in body, and returns where it ends.
func (h *Hello) Put(body []byte) int {
	c := codec{bytes: body[:HeaderSize], writing: true}
	h.fields(&c)
	return len(c.bytes)
}

// Parse reads the Hello in a body that [Header.Parse] returned.
func (h *Hello) Parse(body []byte) error {
	c := codec{bytes: body[HeaderSize : len(body)-TagSize]}
	h.fields(&c)
	if len(h.MACs) == 0 || len(h.MACs) > MaxPlanes || h.MTU < MinMTU {
		return ErrMalformed
	}
	return c.err
}
