package wire

// These records serve groups whose sender is gone.

// HoldingsPerPage is how many holdings a Holdings record has room for within [MinMTU].
const HoldingsPerPage = 24

// Holdings asks another processor which frames it keeps of a lost sender's
// groups, or answers. An answer lists the streams after lane After, in order.
type Holdings struct {
	Sender Tag
	Pass   uint32
	After  Lane
	Answer bool
	// Live says that the answerer still takes frames from the sender, so that
	// its list may yet grow. More says that there is another page.
	Live, More bool
	List       []Holding
}

func (h *Holdings) fields(c *codec) {
	number(c, &h.Sender)
	number(c, &h.Pass)
	number(c, &h.After)
	c.flag(&h.Answer)
	c.flag(&h.Live)
	c.flag(&h.More)
	list(c, &h.List, (*Holding).fields)
}

// A Holding is consecutive frames of one stream.
type Holding struct {
	Lane Lane
	Range
}

func (h *Holding) fields(c *codec) {
	number(c, &h.Lane)
	h.Range.fields(c)
}

// A Fetch asks for frames of a lost sender. They come just as it sealed them.
type Fetch struct {
	Sender Tag
	Holding
}

func (f *Fetch) fields(c *codec) {
	number(c, &f.Sender)
	f.Holding.fields(c)
}

// A History answers a join that has Recall set. It tells where the last stream
// of that name from that logical node ended, as far as the member had it.
type History struct {
	Session
	Stream uint64 // zero if it has had none
	From   Addr
	Term   uint32
	End    uint64 // the id after its last message
}

func (h *History) fields(c *codec) {
	h.Session.fields(c)
	number(c, &h.Stream)
	number(c, &h.From)
	number(c, &h.Term)
	number(c, &h.End)
}
