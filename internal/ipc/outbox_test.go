package ipc

import (
	"testing"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/handle"
	"github.com/midplane-net/midplane/wire"
)

// The engine checks the lengths in what it has peeked at, and then seals and
// delivers those same bytes.
func TestAClientCannotChangeWhatTheEngineHasChecked(t *testing.T) {
	daemons, file, err := newRegion(layout{ring: control.MinQueue}.size())
	must(t, err)
	defer daemons.detach(nil)
	clients, err := mapRegion(file, layout{ring: control.MinQueue}.size())
	must(t, err)
	defer clients.detach(nil)
	must(t, file.Close())

	producer, queue := handle.NewProducer(layout{ring: control.MinQueue}.outbox(clients)), layout{ring: control.MinQueue}.reader(daemons)
	must(t, producer.Put([]byte("checked")))
	queue.Refresh()
	peeked := queue.Peek(make([]byte, 100))
	copy(producer.Bytes, "\xff\xfechanged")
	if size, count := wire.WholeMessages(peeked); count != 1 || string(peeked[wire.PrefixSize:size]) != "checked" {
		t.Errorf("the engine now has %q", peeked)
	}
}
