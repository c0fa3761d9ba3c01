package request

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/midplane-net/midplane"
)

func TestACommandMayBeFirstToNoticeTheSignal(t *testing.T) {
	for script, signalled := range map[string]bool{"kill -TERM $$": true, "echo bye >&2; exit 130": true, "exit 1": false} {
		_, failure := run(t.Context(), []string{"sh", "-c", script}, midplane.Message{})
		synctest.Test(t, func(t *testing.T) {
			if interrupted(t.Context(), failure) {
				t.Errorf("%s: interrupted, though only the command ended", script)
			}
			ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			defer cancel()
			if got := interrupted(ctx, failure); got != signalled {
				t.Errorf("%s: interrupted is %v, with the signal on its way", script, got)
			}
		})
	}
}
