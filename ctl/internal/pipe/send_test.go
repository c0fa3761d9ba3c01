package pipe

import (
	"context"
	"errors"
	"testing"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/midplanetest"
)

func TestASendThatIsCutShortNamesTheMessagesInDoubt(t *testing.T) {
	for name, cut := range map[string]func(*midplane.Sender, context.CancelFunc){
		"the sender ends": func(s *midplane.Sender, _ context.CancelFunc) { _ = s.Close() }, // Send must say it again
		"an interrupt":    func(_ *midplane.Sender, cancel context.CancelFunc) { cancel() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			chassis := midplanetest.New()
			defer func() { _ = chassis.Close() }() // the message is lost
			node, err := chassis.Open(midplane.Config{Addr: midplane.MustParseAddr("1.1.1")})
			if err != nil {
				t.Fatal(err)
			}
			sender, err := node.Connect(node.Addr(), "nobody")
			if err != nil {
				t.Fatal(err)
			}
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			err = Send(ctx, sender, func(yield func([]byte, error) bool) {
				if yield([]byte("in doubt"), nil) {
					cut(sender, cancel)
					yield([]byte("not sent"), nil)
				}
			}, func(string, ...any) {})
			if doubt, ok := errors.AsType[*midplane.DeliveryError](err); !ok || doubt.Receivers[0].First != 1 || doubt.Receivers[0].Last != 1 {
				t.Errorf("got %v, want it to name message 1", err)
			}
		})
	}
}
