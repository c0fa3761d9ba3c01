package request

import (
	"context"
	"errors"
	"os/exec"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/midplanetest"
)

func TestAPlainMessageWhoseCommandFailsIsNotConsumed(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	chassis := midplanetest.New()
	defer func() { _ = chassis.Close() }() // it reports the loss again
	node, err := chassis.Open(midplane.Config{Addr: midplane.MustParseAddr("1.1.1")})
	must(err)
	sub, err := node.Subscribe("jobs")
	must(err)
	group, err := node.NewGroup("jobs", []midplane.Addr{node.Addr()})
	must(err)
	must(group.Send(ctx, []byte("job")))

	answered := make(chan error, 1)
	go func() { answered <- errors.Join(Answer(ctx, sub, []string{"false"}, t.Logf, nil), sub.Close()) }()
	if err := group.Flush(ctx); !errors.Is(err, midplane.ErrLost) {
		t.Fatalf("the sender was told %v", err)
	}
	if _, ok := errors.AsType[*exec.ExitError](<-answered); !ok {
		t.Error("Answer did not return the command's failure")
	}
}
