package midplane

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/midplane-net/midplane/inspect"
)

// One subscriber, such as a mirror, has ignored a request. Another's reply
// travels apart from the word that both have consumed it, and may be slower.
func TestAnAskWaitsForTheReplyOfASecondSubscriber(t *testing.T) {
	addr := MustParseAddr("1.2.1")
	consumed := inspect.Member{Addr: addr, Joined: true, Sent: 1, Consumed: 1}
	for name, test := range map[string]struct {
		member  inspect.Member
		replies bool
		want    error
	}{
		"it replies":    {member: consumed, replies: true},
		"it does not":   {member: consumed, want: ErrNoReply},
		"it is dropped": {member: inspect.Member{Addr: addr, Sent: 1, LostFirst: 1, LostLast: 1}, want: ErrOutcomeUnknown},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				report := inspect.Stream{Sent: 1, Members: []inspect.Member{test.member}}
				c := newCall(t.Context(), 1, 1, true)
				c.id = 1
				c.expect(report.Members)
				c.leave(addr)
				for start := time.Now(); !c.complete(); time.Sleep(callReview) {
					if c.review(report, nil); test.replies && time.Since(start) > replyGrace/2 {
						c.settle(Outcome{Addr: addr})
					}
				}
				if got := c.results()[0].Err; !errors.Is(got, test.want) {
					t.Errorf("got %v, want %v", got, test.want)
				}
			})
		})
	}
}
