package wire

// A Listing is one slot of a processor's part of the directory: a listener, or all
// the subscribers to a group. A slot that is free has no name.
type Listing struct {
	Slot uint16
	// Version is the directory's when the slot last changed, so it also tells the
	// instances of a service apart.
	Version uint32
	Group   bool
	PID     uint32 // of a listener
	Name    string
}

// Size returns how many bytes the listing takes in a record.
func (l *Listing) Size() int { return 12 + len(l.Name) }

func (l *Listing) fields(c *codec) {
	number(c, &l.Slot)
	number(c, &l.Version)
	c.flag(&l.Group)
	number(c, &l.PID)
	c.text(&l.Name)
}

// NamesPage is how many bytes of listings a Names holds within [MinMTU].
const NamesPage = 500

// Names are the slots that have changed since version After, the oldest change
// first, and perhaps only the first few.
type Names struct {
	After uint32
	List  []Listing
}

func (n *Names) fields(c *codec) {
	number(c, &n.After)
	list(c, &n.List, (*Listing).fields)
}

// A NamesAck says which version of the receiver's names its sender has.
type NamesAck struct{ Version uint32 }

func (a *NamesAck) fields(c *codec) { number(c, &a.Version) }
