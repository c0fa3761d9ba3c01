package daemon

import (
	"strings"
	"testing"
	"time"

	"github.com/midplane-net/midplane/ctl/internal/config"
	"github.com/midplane-net/midplane/inspect"
)

func TestAFloodOfEventsIsCountedAndHidesNoOther(t *testing.T) {
	var log strings.Builder
	logger := eventLogger{newLogger(&config.Settings{}, &log), map[inspect.EventKind]*allowance{}}
	flood := inspect.Event{Time: time.Now(), Kind: inspect.MemberDropped, Stream: "two\nlines\x1b"}
	for range logBurst + 1000 {
		logger.write(t.Context(), flood)
	}
	logger.write(t.Context(), inspect.Event{Time: flood.Time, Kind: inspect.RoleChanged})
	flood.Time = flood.Time.Add(2 * logInterval)
	logger.write(t.Context(), flood)

	lines := strings.Split(strings.TrimSpace(log.String()), "\n")
	if len(lines) != logBurst+2 {
		t.Fatalf("%d lines, want %d", len(lines), logBurst+2)
	}
	if tail := lines[logBurst:]; !strings.HasSuffix(tail[0], "msg=role") || !strings.HasSuffix(tail[1], `stream="two\nlines\x1b" suppressed=1000`) {
		t.Errorf("the log ends in %q", tail)
	}
}
