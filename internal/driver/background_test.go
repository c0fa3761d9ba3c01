package driver

import (
	"testing"
	"time"

	"github.com/midplane-net/midplane/internal/engine"
)

type alarmRecorder struct {
	engine.Sleeper
	alarms []time.Duration
}

func (r *alarmRecorder) SetAlarm(after time.Duration) { r.alarms = append(r.alarms, after) }

// The engine's timers are whole milliseconds from a turn, as the next check is.
func TestTheAlarmIsSetForADeadlineAtTheNextCheck(t *testing.T) {
	const now = time.Hour
	sleeper := new(alarmRecorder)
	d := &Driver{attachment: &Attachment{Sleeper: sleeper}, checkTimer: time.NewTimer(time.Hour)}
	defer d.checkTimer.Stop()
	d.pace.deadline.Store(int64(now + checkInterval))

	d.pace.Polling.Store(true)
	d.chooseRest(now)
	d.pace.Polling.Store(false)
	d.chooseRest(now + checkInterval/4)
	if d.pace.rest != listening || len(sleeper.alarms) != 1 || sleeper.alarms[0] != checkInterval*3/4 {
		t.Errorf("it rests as %d, with alarms after %v", d.pace.rest, sleeper.alarms)
	}
}
