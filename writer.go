package midplane

import (
	"github.com/midplane-net/midplane/internal/handle"
	"github.com/midplane-net/midplane/ring"
)

// A writer is a Sender as its backend calls it. It implements [backend.Writer].
type writer Sender

func (w *writer) Begin(outbox ring.Outbox, keep bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.producer = handle.NewProducer(outbox); keep {
		w.producer.KeepMessages()
	}
	w.words.Store(outbox.OutboxWords)
}

func (w *writer) Backlog(first uint64) (bytes int, end uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	(*Sender)(w).noteOpen()
	return len(w.producer.Unsettled(first)), w.producer.Last + 1
}

// Move leaves a claim where it is, to be copied when it is committed.
func (w *writer) Move(outbox ring.Outbox, first uint64) (moved, claimed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if moved = w.producer.Move(outbox, first); moved {
		w.inPlace = false
		w.words.Store(outbox.OutboxWords)
	}
	return moved, w.claimed != nil
}
