package control

import (
	"slices"

	"github.com/midplane-net/midplane/wire"
)

// A ReplayWindow admits each counter at most once, in any order, unless many
// later ones have come first. It lists counters instead of mapping them to bits,
// since a sender has one counter for all its peers, and one of them sees few.
type ReplayWindow struct {
	floor  wire.Seq // it, and all before it, are refused
	recent [32]wire.Seq
	oldest int // the index in recent
}

// NewReplayWindow returns a window that admits only what is after floor.
func NewReplayWindow(floor wire.Seq) ReplayWindow {
	w := ReplayWindow{floor: floor}
	for i := range w.recent {
		w.recent[i] = floor
	}
	return w
}

// Admit reports whether seq is certain to be new.
func (w *ReplayWindow) Admit(seq wire.Seq) bool {
	if !w.floor.Before(seq) || slices.Contains(w.recent[:], seq) {
		return false
	}
	w.RefuseThrough(w.recent[w.oldest])
	w.recent[w.oldest], w.oldest = seq, (w.oldest+1)%len(w.recent)
	return true
}

// RefuseThrough closes the window to seq and all before it.
func (w *ReplayWindow) RefuseThrough(seq wire.Seq) {
	if w.floor.Before(seq) {
		w.floor = seq
	}
}
