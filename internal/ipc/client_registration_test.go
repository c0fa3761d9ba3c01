package ipc

import (
	"context"
	"testing"
	"time"
)

// A witness is a registration that counts how often it is lost and restored.
type witness struct{ lost, restored chan struct{} }

func (w *witness) lose(error) { w.lost <- struct{}{} }

func (w *witness) restore(*clientConn) { w.restored <- struct{}{} }

func TestWhatIsOpenedAsTheConnectionEndsIsRestored(t *testing.T) {
	d := startDaemon(t)
	c := d.dial(t)
	w := &witness{make(chan struct{}, 8), make(chan struct{}, 8)}
	must(t, c.register(t.Context(), w, func(_ context.Context, cc *clientConn) error {
		d.listConns()[0].hangUp()
		<-cc.ctx.Done()
		time.Sleep(100 * time.Millisecond) // in which a client that does not wait moves on
		return nil
	}))
	until(t, "it is lost and restored", func() bool { return len(w.lost) == 1 && len(w.restored) == 1 })
}
