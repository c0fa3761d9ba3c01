package table

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/table"
)

var (
	firstSeed = flag.Uint64("first", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 2, "how many seeds to run")
	patience  = flag.Duration("patience", time.Minute, "how long a healed chassis may take to converge")
)

// tolerance is short, so that a fault soon has its effect. A pause of the machine is one more.
const tolerance = 200 * time.Millisecond

// A seed picks the readers, the writes and the faults. How they interleave is up to the
// machine, and no check depends on that.
func TestSeeds(t *testing.T) {
	t.Parallel()
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			r := newRun(t, seed)
			if err := r.play(); err != nil {
				for _, reign := range r.reigns {
					t.Logf("%d: %v writes until %d, from %d entries", reign.began, reign.addr, reign.ended, len(reign.inherited))
				}
				t.Errorf("seed %d breaks a promise: %v", seed, err)
			}
		})
	}
}

// A run is one seed's chassis: two mates, and two line cards.
type run struct {
	*chassis
	*source
	cards   []*card
	servers []*server // by side
	agents  []*agent
	quiet   bool // the source writes nothing
}

type server struct {
	card    *card
	process *process
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func newRun(t *testing.T, seed uint64) *run {
	random := rand.New(rand.NewPCG(seed, 0))
	r := &run{chassis: newChassis(t), source: &source{
		history: newHistory(), random: random, keys: pick(random, []int{12, 60, 300}), large: pick(random, []int{1 << 10, 20 << 10, 150 << 10}),
	}}
	r.config = midplane.Config{LinkTolerance: tolerance, HangTimeout: tolerance}
	for _, at := range []string{"1.1.1", "1.1.2", "1.2.1", "1.3.1"} {
		k := r.newCard(addr(at), random.IntN(2) == 0)
		r.boot(k)
		if r.cards = append(r.cards, k); k.addr.Node() == owner {
			r.servers = append(r.servers, &server{card: k})
			r.serve(r.servers[len(r.servers)-1])
		}
	}
	for _, n := range random.Perm(6)[:3] {
		a := &agent{history: r.history, card: r.cards[1+n/2], prefix: prefixes[n%2], temper: pick(random, tempers)}
		a.hardware = map[string][]byte{"red/old": valueOf(r.next(), 0), keyOf(0): valueOf(r.next(), 0)}
		r.note("the reader of %q on %v is %s", a.prefix, a.card.addr, a.temper)
		r.agents = append(r.agents, a)
		r.follow(a)
	}
	return r
}

func (r *run) note(format string, args ...any) {
	r.Helper()
	r.Logf("%d: %s", r.next(), fmt.Sprintf(format, args...))
}

// boot has a mate's directory watched, for when it cannot know of a reader.
func (r *run) boot(k *card) {
	k.boot()
	if node := k.node; k.addr.Node() == owner {
		r.start(func(ctx context.Context) error {
			for change, err := range node.WatchNames(ctx, "table/") {
				if err != nil {
					return err
				}
				for _, name := range slices.Concat(change.Added, change.Removed) {
					r.hide(name.Addr)
				}
			}
			return nil
		})
	}
}

func (r *run) serve(s *server) {
	s.process = s.card.run(func(ctx context.Context, node *midplane.Node) error {
		for {
			err := table.Serve(ctx, node, name, func(ctx context.Context, w *table.Writer) error {
				defer r.end(r.begin(ctx, w, node))
				<-ctx.Done()
				return nil
			})
			if !errors.Is(err, table.ErrSecondWriter) { // the daemon has yet to notice the last one's death
				return err
			}
		}
	})
}

func (r *run) follow(a *agent) { a.start(r.random.Uint64(), r.random.IntN(3) > 0) }

func (r *run) play() error {
	const faults = 5
	r.until("there is a writer", func() bool { return len(r.reigning()) > 0 })
	for range faults {
		r.work(30)
		r.strike()
	}
	r.work(30)
	err := r.takeOverQuietly()
	for _, s := range r.servers {
		s.process.cancel()
	}
	for _, s := range r.servers {
		err = errors.Join(err, s.process.wait())
	}
	for _, a := range r.agents {
		err = errors.Join(err, a.process.stop())
	}
	return errors.Join(r.judge(), err)
}

// work has the source take some steps, and time pass.
func (r *run) work(steps int) {
	for range steps {
		for _, reign := range r.reigning() {
			if r.quiet {
				break
			}
			if r.step(reign); r.random.IntN(20) == 0 {
				_, _ = r.claim(reign, tolerance) // with a fault it need not succeed
			}
		}
		if r.random.IntN(3) == 0 {
			time.Sleep(15 * time.Millisecond)
		}
	}
}

// claim notes what the readers have once Applied has returned.
func (r *run) claim(of *reign, wait time.Duration) (table.Status, error) {
	ctx, cancel := context.WithTimeout(r.ctx, wait)
	defer cancel()
	status, err := of.writer.Applied(ctx)
	for _, a := range r.agents {
		if _, synced := a.progress(); err == nil && synced && slices.ContainsFunc(status.Readers, a.is) {
			r.see(a.life, sight{claim: &claim{reign: of, table: maps.Clone(of.table), held: a.held(), listed: of.listed}})
		}
	}
	return status, err
}

// takeOverQuietly has the chassis converge, and then again under a writer that changes nothing.
func (r *run) takeOverQuietly() error {
	changes := func() (sum int) {
		for _, a := range r.agents {
			n, _ := a.progress()
			sum += n
		}
		return sum
	}
	r.quiet = true
	before, err := r.converge()
	if err != nil {
		return err
	}
	had, lives := changes(), len(r.lives)
	r.takeOver()
	switch after, err := r.converge(); {
	case err != nil:
		return err
	case !maps.Equal(after.table, before.table):
		return fmt.Errorf("the new writer has another table: %s", difference(after.table, before.table))
	case changes() != had && len(r.lives) == lives:
		return fmt.Errorf("readers get %d changes that the source has not made", changes()-had)
	}
	return nil
}

func (r *run) converge() (*reign, error) {
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		reigning := r.reigning()
		err := fmt.Errorf("there are %d writers", len(reigning))
		if len(reigning) == 1 {
			if err = r.compare(reigning[0]); err == nil {
				return reigning[0], nil
			}
		}
		if time.Since(start) > *patience {
			return nil, fmt.Errorf("the chassis does not converge: %w", err)
		}
	}
}

// compare returns how any copy differs from the writer's.
func (r *run) compare(to *reign) error {
	r.vouch(to)
	status, err := r.claim(to, *patience)
	if err != nil {
		return err
	}
	if got := entriesOf(to.writer); !maps.Equal(got, to.table) {
		return fmt.Errorf("the writer has %s", difference(got, to.table))
	}
	if !slices.ContainsFunc(status.Readers, func(s table.CopyStatus) bool { return s.Standby && s.Synced && s.Digest == status.Writer.Digest }) {
		return fmt.Errorf("the standby has no equal copy: %+v", status)
	}
	for _, a := range r.agents {
		got, want := a.held(), to.table.under(a.prefix)
		if _, synced := a.progress(); !synced || !maps.Equal(got, want) {
			return fmt.Errorf("the reader of %q on %v, synced %t, has %s: %+v", a.prefix, a.card.addr, synced, difference(got, want), status)
		}
		maps.DeleteFunc(want, func(key string, _ moment) bool { return !a.refuses(key) })
		if !slices.ContainsFunc(status.Readers, func(s table.CopyStatus) bool { return a.is(s) && s.Refused == len(want) }) {
			return fmt.Errorf("the reader of %q on %v has refused %d keys: %+v", a.prefix, a.card.addr, len(want), status)
		}
	}
	return nil
}
