package table

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/table"
)

var errHardware = errors.New("the hardware says no")

// A temper is how a reader's function behaves.
type temper string

const (
	prompt    temper = "prompt"
	slow      temper = "slow"
	failing   temper = "failing"
	panicking temper = "panicking"
	refusing  temper = "refusing"
	absent    temper = "absent" // there is no function
)

var tempers = []temper{prompt, slow, slow, failing, panicking, refusing, absent}

// An agent is a reader that keeps a table in hardware, which outlasts its process.
type agent struct {
	history *history
	card    *card
	prefix  string
	temper  temper
	process *process
	life    *life

	mu       sync.Mutex
	hardware map[string][]byte
	reader   *table.Reader
	changes  int
}

func (a *agent) refuses(key string) bool { return a.temper == refusing && strings.HasSuffix(key, "7") }

// start begins a life, from the hardware as it is if warm.
func (a *agent) start(seed uint64, warm bool) {
	maps.DeleteFunc(a.hardware, func(key string, _ []byte) bool {
		return !warm || a.temper == absent || a.refuses(key) || !strings.HasPrefix(key, a.prefix)
	})
	a.reader = nil
	l, holding := &life{card: a.card.addr, prefix: a.prefix, holding: a.held()}, maps.Clone(a.hardware)
	a.life, a.history.lives = l, append(a.history.lives, l)
	options := []table.Option{table.Prefix(a.prefix), table.Holding(pairs(holding))}
	var apply func([]table.Change) error
	if random := rand.New(rand.NewPCG(seed, 0)); a.temper != absent {
		apply = func(changes []table.Change) error { return a.apply(l, random, changes) }
		options = append(options, table.OnSync(func(synced bool) { a.history.see(l, sight{synced: synced}) }))
	}
	a.process = a.card.run(func(ctx context.Context, node *midplane.Node) error {
		reader, err := table.Open(ctx, node, owner, name, apply, options...)
		if err != nil {
			return err
		}
		a.mu.Lock()
		a.reader = reader
		a.mu.Unlock()
		<-ctx.Done()
		return reader.Close()
	})
}

func (a *agent) apply(l *life, random *rand.Rand, changes []table.Change) error {
	if a.temper == slow {
		time.Sleep(time.Duration(random.IntN(80)) * time.Millisecond)
	}
	s := sight{failed: (a.temper == failing || a.temper == panicking) && random.IntN(3) == 0}
	if s.failed {
		changes = changes[:random.IntN(len(changes))]
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for i, c := range changes {
		key := string(c.Key)
		s.changes = append(s.changes, write{key, momentOf(c.Value), c.Deleted})
		if a.hardware[key] = append([]byte(nil), c.Value...); c.Deleted {
			delete(a.hardware, key)
		} else if a.refuses(key) {
			changes[i].Refused = errHardware
		}
	}
	a.changes += len(changes)
	a.history.see(l, s)
	switch {
	case !s.failed:
		return nil
	case a.temper == panicking:
		panic(errHardware)
	}
	return errHardware
}

// held returns what the function has been given, or with none what the reader has.
func (a *agent) held() entries {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.temper == absent && a.reader != nil {
		return entriesOf(a.reader)
	}
	e := entries{}
	for key, value := range a.hardware {
		e[key] = momentOf(value)
	}
	return e
}

func (a *agent) progress() (changes int, synced bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.changes, a.reader != nil && a.reader.Synced()
}

// is reports whether a status is this agent's. No other on its card has its prefix.
func (a *agent) is(status table.CopyStatus) bool {
	return status.Addr == a.card.addr && !status.Standby && string(status.Prefix) == a.prefix
}

func pairs[V string | []byte](m map[string]V) func(func(key, value []byte) bool) {
	return func(yield func(key, value []byte) bool) {
		for key, value := range m {
			if !yield([]byte(key), []byte(value)) {
				return
			}
		}
	}
}
