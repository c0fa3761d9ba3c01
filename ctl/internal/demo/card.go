package demo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/midplane-net/midplane"
)

// A task is something that the demo has a card do.
type task int

const (
	describe task = iota
	publishRoutes
	installRoutes
	logAlarms
	startAlarms
	stopAlarms
	switchOver
)

// An order gets exactly one answer.
type order struct {
	Task   task
	Routes int
}

type answer struct {
	Error     string
	Transport string
	Count     int
	Checksum  uint32
	Elapsed   time.Duration
	Repairs   uint64
}

// A report is anything that a card says. One field is set.
type report struct {
	Answer    *answer    `json:",omitempty"`
	Installed int        `json:",omitempty"`
	Alarms    []sighting `json:",omitempty"`
}

// A card is the demo's end of the conversation with an agent.
type card struct {
	addr      midplane.Addr
	orders    *json.Encoder
	answers   chan answer // closed once the card has gone, and all that it said is recorded
	installed atomic.Int64
}

func (d *demo) insert(addr midplane.Addr) (*card, error) {
	orders, reports, err := d.rack.start(addr)
	if err != nil {
		return nil, err
	}
	c := &card{addr: addr, orders: json.NewEncoder(orders), answers: make(chan answer, 1)}
	go c.listen(reports, &d.alarms)
	return c, nil
}

func (c *card) listen(reports io.Reader, alarms *alarmLog) {
	defer close(c.answers)
	for decoder := json.NewDecoder(reports); ; {
		var r report
		switch {
		case decoder.Decode(&r) != nil:
			return
		case r.Answer != nil:
			c.answers <- *r.Answer
		case r.Alarms != nil:
			alarms.add(r.Alarms)
		default:
			c.installed.Store(int64(r.Installed))
		}
	}
}

var errGone = errors.New("the card has stopped")

func (c *card) ask(ctx context.Context, o order) (answer, error) {
	_ = c.orders.Encode(o) // if the card is gone, its answers say so
	select {
	case a, ok := <-c.answers:
		if !ok {
			return a, fmt.Errorf("%v: %w", c.addr, errGone)
		}
		if a.Error != "" {
			return a, fmt.Errorf("%v: %s", c.addr, a.Error)
		}
		return a, nil
	case <-ctx.Done():
		return answer{}, context.Cause(ctx)
	}
}
