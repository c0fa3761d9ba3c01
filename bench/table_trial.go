package bench

import (
	"context"
	"fmt"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/midplane-net/midplane/bench/internal/host"
	"github.com/midplane-net/midplane/bench/internal/workload"
)

// A tableTrial leads a table's workers through their steps. After an error it does nothing more.
type tableTrial struct {
	*trial
	ctx              context.Context
	writers, readers []*host.Host   // the active first
	idle             []host.Outcome // the readers, before they followed
	m                metrics
	err              error
}

func (t *trial) runTable(ctx context.Context) (metrics, error) {
	tt := &tableTrial{trial: t, ctx: ctx, writers: t.hosts[:t.Senders], readers: t.hosts[t.Senders:], m: metrics{}}
	tt.idle = tt.peek(tt.readers)
	map[workload.Kind]func(){
		workload.TableLoad:     tt.load,
		workload.TableLate:     tt.joinLate,
		workload.TableResync:   tt.resync,
		workload.TableTakeover: tt.takeOver,
	}[t.Kind]()
	return tt.m, tt.err
}

func (t *tableTrial) load() {
	t.connect()
	before := t.cpuTime()
	t.measureRate(func() { t.write(0, len(t.readers)) })
	t.m[CPU] = float64(t.cpuTime()-before) / float64(t.Entries)
	t.verify(0, t.Entries)
}

func (t *tableTrial) joinLate() {
	t.writeAlone()
	t.measureRate(func() { t.step(t.readers, workload.Follow, 0) })
	t.verify(0, t.Entries)
}

func (t *tableTrial) resync() {
	t.writeAlone()
	download := t.traffic(t.Senders, func() { t.step(t.readers, workload.Follow, 0) })
	t.verify(0, t.Entries)
	resync := t.traffic(t.Senders, func() { t.step(t.readers, workload.Resume, t.differences()) })
	t.m[Changes] = t.verify(0, t.differences())
	t.m[DownloadBytes], t.m[ResyncBytes], t.m[ResyncShare] = download, resync, resync/download
}

func (t *tableTrial) takeOver() {
	t.connect()
	t.write(0, len(t.readers)+1)
	t.verify(0, t.Entries)
	t.do(t.writers[0].Kill)
	t.writers = t.writers[1:]
	t.write(t.differences(), len(t.readers))
	t.m[Changes] = t.verify(t.differences(), t.differences())
}

func (t *tableTrial) do(f func() error) {
	if t.err == nil {
		t.err = f()
	}
}

// step has some workers take a step, and waits for them.
func (t *tableTrial) step(hosts []*host.Host, step workload.Step, number int) {
	for _, h := range hosts {
		t.do(func() error { return h.Tell(fmt.Sprint(step, " ", number)) })
	}
	t.do(func() error { return host.Await(t.ctx, hosts, workload.Done) })
}

// connect has every copy follow the empty table.
func (t *tableTrial) connect() {
	t.step(t.readers, workload.Follow, 0)
	t.step(t.writers[:1], workload.Flush, t.workers()-1)
}

// write returns once that many other copies have the whole table.
func (t *tableTrial) write(revised, copies int) {
	t.step(t.writers[:1], workload.List, revised)
	t.step(t.writers[:1], workload.Flush, copies)
}

// writeAlone returns once the writer has the whole table, and has stopped sending it to nobody.
func (t *tableTrial) writeAlone() {
	const pause, chatter = 100 * time.Millisecond, 16 << 10
	t.write(0, 0)
	for t.traffic(0, func() { time.Sleep(pause) }) > chatter && t.err == nil {
		t.err = context.Cause(t.ctx)
	}
}

// verify checks each reader's copy, and that its application, if it has one, has had the
// changes that are due since the last time. It returns the most that any has had.
func (t *tableTrial) verify(revised, due int) (most float64) {
	t.step(t.readers, workload.Verify, revised)
	for _, reader := range t.peek(t.readers) {
		for _, changes := range reader.Changes {
			if most = max(most, float64(changes)); changes < due {
				t.err = fmt.Errorf("a reader's function has had %d changes of %d", changes, due)
			}
		}
	}
	return most
}

// measureRate times what fills the readers, and notes the most memory that any took.
func (t *tableTrial) measureRate(fill func()) {
	start := time.Now()
	fill()
	t.m[MessageRate] = float64(t.Entries) / time.Since(start).Seconds()
	for i, reader := range t.peek(t.readers) {
		own, all := t.peaks(reader)
		before, _ := t.peaks(t.idle[i])
		t.m[ReaderGrowth] = max(t.m[ReaderGrowth], mebibytes(own-min(before, own)))
		t.m[ReaderResident] = max(t.m[ReaderResident], mebibytes(own))
		t.m[CardResident] = max(t.m[CardResident], mebibytes(all))
	}
}

// peaks returns the memory of the process that has a reader's copy, and that of all on its card.
func (t *tableTrial) peaks(reader host.Outcome) (own, all uint64) {
	if t.system.Server {
		return reader.DaemonPeak, reader.DaemonPeak
	}
	return reader.Peak, reader.Peak + reader.DaemonPeak
}

func (t *tableTrial) cpuTime() (total time.Duration) {
	for _, worker := range t.peek(t.hosts) {
		total += worker.CPU
	}
	return total
}

func (t *tableTrial) peek(hosts []*host.Host) []host.Outcome {
	outcomes := make([]host.Outcome, len(hosts))
	for i, h := range hosts {
		t.do(func() (err error) {
			outcomes[i], err = h.Peek()
			return err
		})
	}
	return outcomes
}

// traffic returns the bytes of all frames on a card's cable during f, both ways.
func (t *tableTrial) traffic(card int, f func()) float64 {
	before := t.carried(card)
	f()
	return float64(t.carried(card) - before)
}

func (t *tableTrial) carried(card int) (bytes uint64) {
	t.do(func() error {
		return t.cards[card].Cables[0].AtSwitch(func(index int) error {
			link, err := netlink.LinkByIndex(index)
			if err == nil {
				bytes = link.Attrs().Statistics.RxBytes + link.Attrs().Statistics.TxBytes
			}
			return err
		})
	})
	return bytes
}
