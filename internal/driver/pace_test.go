package driver

import (
	"testing"
	"time"

	"github.com/midplane-net/midplane/fastpath/send"
	"github.com/midplane-net/midplane/internal/engine"
)

func TestNapsFollowTheFlood(t *testing.T) {
	const micro = time.Microsecond
	for name, c := range map[string]struct {
		frameGap    time.Duration
		lossy       bool
		least, most time.Duration
	}{
		"fast":   {frameGap: 2 * micro, least: shortestNap, most: shortestNap},
		"medium": {frameGap: 12 * micro, least: 600 * micro, most: 700 * micro},
		"slow":   {frameGap: 40 * micro, least: shortestNap, most: shortestNap},
		"lossy":  {frameGap: 12 * micro, lossy: true, least: shortestNap, most: shortestNap},
	} {
		var p pace
		const frames = 10
		for turn := range 500 {
			p.note(engine.Report{Bulk: frames, Lossy: c.lossy && turn%5 == 0}, time.Duration(turn*frames)*c.frameGap)
		}
		if nap := p.nap(); nap < c.least || nap > c.most {
			t.Errorf("a %s flood gets naps of %v, want %v to %v", name, nap, c.least, c.most)
		}
	}
}

func TestABurstEndsOnceEachMessageHasTimeForAFrame(t *testing.T) {
	const sentAt, sendTime = time.Second, 4 * time.Microsecond
	for _, c := range []struct {
		gap      time.Duration
		messages int
		want     send.Tempo
	}{
		{gap: 3 * sendTime, messages: 4, want: send.Steady},
		{gap: 3 * sendTime, messages: 2, want: send.Lone},
		{gap: 3 * sendTime, want: send.Steady},
		{gap: steadyGap, messages: 100, want: send.Lone},
	} {
		var p pace
		p.Timing = timing
		p.Kicked(sentAt)
		p.sendTime.Store(int64(sendTime))
		if got := p.tempo(sentAt+c.gap, c.messages); got != c.want {
			t.Errorf("%d messages in %v have tempo %d, want %d", c.messages, c.gap, got, c.want)
		}
	}
}
