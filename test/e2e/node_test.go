package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
)

func TestAnAddressInUseIsRefused(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		r.during(r.connect(a, "1.2"), r.listen(b), func() {
			_, err := r.tryNode("1.2.1")
			r.fails(err, midplane.ErrAddressInUse, "1.2.1")
		})
	})
}

func TestAChassisChangesItsKeyUnderLoad(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		old, fresh := r.config.Keys[0], midplane.NewKey()
		r.fails(a.SetKeys(), nil, "no chassis key")
		r.ok(r.setLoss(0.05))
		r.during(r.connect(a, "1.2"), r.listen(b), func() {
			for _, keys := range [][]midplane.Key{{old, fresh}, {fresh, old}, {fresh}} {
				for _, node := range []*midplane.Node{a, b} {
					sent := r.status(a).Counters["data_frames_sent"]
					r.ok(node.SetKeys(keys...))
					r.until("more is sent", func() bool { return r.status(a).Counters["data_frames_sent"] > sent })
				}
			}
		})
		r.ok(r.setLoss(0))

		stale := r.node("1.3.1")
		if event := r.awaitEvent(a, inspect.ForeignKey); event.Addr != stale.Addr() || r.peer(a, stale.Addr()).Up {
			r.Errorf("the card with the old key is %+v, after %+v", r.peer(a, stale.Addr()), event)
		}
		r.config.Keys = []midplane.Key{fresh}
		r.transfer(r.connect(r.node("1.4.1"), "1.1"), 1, 10, r.listen(a))
	})
}

func TestInsecureNodesNeedNoKey(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		r.config = midplane.Config{Insecure: true}
		conn, svc := r.connection()
		r.transfer(conn, 1, 1000, svc)
	})
}

func TestABadConfigurationNamesCauseAndCure(t *testing.T) {
	t.Parallel()
	for phrase, spoil := range map[string]func(*midplane.Config){
		"no interface":        func(c *midplane.Config) { c.Interfaces = nil },
		"both planes":         func(c *midplane.Config) { c.Interfaces = []string{"absent0", "absent0"} },
		"one or two":          func(c *midplane.Config) { c.Interfaces = []string{"a", "b", "c"} },
		"no address":          func(c *midplane.Config) { c.Addr = 0 },
		"as in 1.2.1":         func(c *midplane.Config) { c.Addr = addr("1.2") },
		"midplanectl keygen":  func(c *midplane.Config) { c.Keys = nil },
		"key of zeros":        func(c *midplane.Config) { c.Keys = []midplane.Key{{}} },
		"choose one":          func(c *midplane.Config) { c.Insecure = true },
		"EtherType 0x0800":    func(c *midplane.Config) { c.EtherType = 0x0800 },
		"VLAN id":             func(c *midplane.Config) { c.VLAN = 4095 },
		"link tolerance must": func(c *midplane.Config) { c.LinkTolerance = -time.Second },
		"message memory":      func(c *midplane.Config) { c.MessageMemory = 1 },
	} {
		config := midplane.Config{Interfaces: []string{"absent0"}, Addr: addr("1.2.1"), Keys: []midplane.Key{midplane.NewKey()}}
		if err := config.Check(); err != nil {
			t.Fatal(err)
		}
		spoil(&config)
		wantFailure(t, config.Check(), nil, phrase)
		_, err := midplane.Open(config)
		wantFailure(t, err, nil, phrase)
	}
}

func TestKeyFiles(t *testing.T) {
	t.Parallel()
	r, key, path := newRig(t, nil), midplane.NewKey(), filepath.Join(t.TempDir(), "key")
	_, err := midplane.ReadKeyFile(path)
	r.fails(err, os.ErrNotExist, "keygen")

	r.ok(midplane.WriteKeyFile(path, key))
	r.fails(midplane.WriteKeyFile(path, midplane.NewKey()), os.ErrExist)
	if read, err := midplane.ReadKeyFile(path); err != nil || read != key {
		t.Errorf("the key did not come back: %v", err)
	}

	r.ok(os.WriteFile(path, []byte("abcd\n"), 0))
	_, err = midplane.ReadKeyFile(path)
	r.fails(err, nil, "64 hexadecimal digits")
	r.ok(os.Chmod(path, 0o640))
	_, err = midplane.ReadKeyFile(path)
	r.fails(err, nil, "chmod 600")
}

func TestAKeyIsNeverPrinted(t *testing.T) {
	t.Parallel()
	config := midplane.Config{Keys: []midplane.Key{midplane.NewKey()}}
	for _, verb := range []string{"%v", "%+v", "%#v", "%x"} {
		if text := fmt.Sprintf(verb, config); !strings.Contains(text, "(secret key)") {
			t.Errorf("%s prints %s", verb, text)
		}
	}
}
