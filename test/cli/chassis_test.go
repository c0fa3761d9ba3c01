package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/test/internal/rig"
)

// look runs a command about other cards, with time for a busy machine.
func look(c *rig.Lab, card string, args ...string) *rig.Process {
	c.T.Helper()
	return c.On(card, append(args, "--timeout=1m")...)
}

// awaitOutput waits until a process has printed a line with all the words.
func awaitOutput(t *testing.T, p *rig.Process, words ...string) {
	t.Helper()
	rig.Eventually(t, fmt.Sprint(words), func() bool {
		return slices.ContainsFunc(strings.Split(p.Stdout.String(), "\n"), func(line string) bool {
			return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(line, word) })
		})
	})
}

func TestOneCardShowsAChassisThatChanges(t *testing.T) {
	c := newLab(t, "1.1.1,1.1.2", "--", "--socket-group", fmt.Sprint(rig.Nobody))
	follower := look(c, "1.1.1", "events", "--all", "--follow", "--json")
	awaitOutput(t, follower, `"card":"1.1.2"`, `"kind":"role"`)
	c.Do("add", "1.2.1")
	rig.Launch(t, c.Command("add", "1.2.1")).Exits(1, "already has a card 1.2.1")
	awaitOutput(t, follower, `"card":"1.2.1"`, `"kind":"role"`)

	key := strings.TrimSpace(rig.Start(t, "fingerprint", c.Path("chassis.key")).Exits(0))
	version := rig.Report[inspect.Status](c, "1.2.1", "status").Release
	rig.Contains(t, rig.Start(t, "version").Exits(0), "midplanectl v"+version+",")
	rig.Contains(t, c.On("1.2.1", "peers").Exits(0), version+"  "+key+"\n")
	rig.Contains(t, look(c, "1.2.1", "status", "--card", "1.1.standby").Exits(0), "1.1.2", "link-tolerance 3s", key)

	// Whoever may use the socket may look.
	sub := c.Receive("1.2.1", "sub", "f\xffib")
	rig.Must(t, os.Chmod(c.Dir, 0o755))
	clients := rig.Launch(t, rig.Unprivileged(t, "clients", "--all", "--timeout=1m", "--socket", c.Socket("1.1.1")))
	clients.Exits(0)
	awaitOutput(t, clients, fmt.Sprint("1.2.1  ", sub.PID), `f\xffib`)

	// A card that is slow, and one that is gone, are named, and the rest are shown.
	c.Do("pause", "1.2.1")
	c.On("1.1.1", "streams", "--card", "1.2.1", "--timeout=50ms").Exits(1, "1.2.1")
	c.Do("resume", "1.2.1")
	c.Do("stop", "1.1.2")
	awaitOutput(t, follower, `"card":"1.1.2"`, `"kind":"daemon-lost"`)
	var all []struct {
		Card, Error string
		Status      inspect.Status
	}
	rig.Must(t, json.Unmarshal([]byte(look(c, "1.1.1", "status", "--all", "--json").Exits(1, "1.1.2 is not up")), &all))
	if len(all) != 3 || all[0].Status.Role != midplane.Active || all[1].Card != "1.1.2" || all[1].Error == "" || all[2].Status.Keys != key {
		t.Errorf("the chassis is %+v", all)
	}

	// The next card in a slot has nothing of the last: no process, file or fault.
	c.Do("fault", "1.1.1", "block", "1.2.1")
	c.Do("remove", "1.2.1")
	sub.Wait()
	rig.Launch(t, c.Command("remove", "1.2.1")).Exits(1, "no card 1.2.1, only [1.1.1 1.1.2]")
	c.Do("add", "1.3.1", "--bare")
	if cards := c.Do("status"); strings.Contains(cards, "1.2.1") || !strings.Contains(cards, "1.3.1  none") {
		t.Errorf("the lab has\n%s", cards)
	}
	c.Do("start", "1.3.1")
	awaitOutput(t, follower, `"card":"1.3.1"`, `"kind":"role"`)

	lines := strings.Split(follower.Signal(syscall.SIGINT).Exits(0), "\n")
	if once := slices.Compact(slices.Sorted(slices.Values(lines))); len(once) != len(lines) {
		t.Errorf("events are repeated:\n%s", &follower.Stdout)
	}
}

func TestDoctorExaminesTheChassis(t *testing.T) {
	c := newLab(t, "1.1.1,1.2.1,1.3.1")
	rig.Contains(t, look(c, "1.1.1", "doctor", "--all").Exits(0), "1.3.1 is active", "hang-timeout 3s on all", "no stream is held up")

	// This process is a relay on the second card, and waits for one on the third.
	stuck := c.Receive("1.3.1", "recv", "hardware").Signal(syscall.SIGSTOP)
	node, err := midplane.Dial(c.Socket("1.2.1"))
	rig.Must(t, err)
	defer func() { stuck.Signal(syscall.SIGCONT); _ = node.Close() }() // it has left a message
	_, err = node.Listen("routes")
	rig.Must(t, err)
	onward, err := node.Connect(midplane.MustParseAddr("1.3"), "hardware")
	rig.Must(t, err)
	rig.Must(t, onward.Send(t.Context(), nil))
	c.On("1.1.1", "send", "1.2", "routes").Input("10.0.0.0/8\n")

	rig.Start(t, "keygen", c.Path("other.key")).Exits(0)
	c.Do("add", "1.4.1", "--bare")
	c.Do("add", "1.5.1", "--bare")
	inFirstCard(c, func() error { return netlink.LinkSetMTU(&netlink.Veth{Name: "eth0"}, 1400) })
	stranger, odd := c.Daemon("1.4.1", "--key", c.Path("other.key")), c.Daemon("1.5.1", "--arbiter=external", "--probe-interval=7ms")
	stranger.AwaitComplaint("ready")
	odd.AwaitComplaint("ready")

	chain := []string{
		`from 1.1.1, "routes" has waited`, fmt.Sprintf(`process %d (cli.test) on 1.2.1, whose "hardware" has waited`, os.Getpid()),
		fmt.Sprintf("process %d (midplanectl) on 1.3.1: it has not consumed message 1", stuck.PID), fmt.Sprint("evict ", stuck.PID),
	}
	rig.Eventually(t, "the wait to count as a stall", func() bool {
		doctor := look(c, "1.3.1", "doctor", "--card", "1.1")
		return doctor.Wait() == 1 && strings.Contains(doctor.Stdout.String(), chain[1])
	})
	rig.Contains(t, look(c, "1.3.1", "doctor", "--all").Exits(1), append(chain,
		"1.4.1 uses a key that is not accepted by 1.1.1", "mixed: 1400 on 1.1.1", "7ms on 1.5.1", "external on 1.5.1")...)
}
