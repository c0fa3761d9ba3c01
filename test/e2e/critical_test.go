package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
)

// TestCriticalProcess is the main function of a child that keeps its privilege.
func TestCriticalProcess(t *testing.T) {
	socket := os.Getenv("MIDPLANE_TEST_CRITICAL")
	if socket == "" {
		return
	}
	node, err := midplane.Dial(socket)
	if err == nil {
		_, err = node.Critical("bgp")
	}
	fmt.Println("declared", err)
	if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
		t.Fatal(err)
	}
}

func (r *rig) criticalProcess(d *daemon) *clientProcess {
	cmd := exec.CommandContext(r.ctx, os.Args[0], "-test.run=^TestCriticalProcess$")
	cmd.Env, cmd.Stderr = append(os.Environ(), "MIDPLANE_TEST_CRITICAL="+d.socket), os.Stderr
	_, inErr := cmd.StdinPipe()
	out, err := cmd.StdoutPipe()
	r.ok(errors.Join(inErr, err, cmd.Start()))
	r.Cleanup(func() { _ = cmd.Wait() }) // the end of the test kills it
	p := &clientProcess{cmd.Process, r, bufio.NewScanner(out)}
	p.says("declared <nil>")
	return p
}

func (r *rig) critical(node *midplane.Node) (release func()) {
	r.Helper()
	release, err := node.Critical("bgp")
	r.ok(err)
	return release
}

func TestNotReadyRefusesASwitchoverButNoTakeover(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		active, standby, _ := r.pairAndCard()
		ready, err := standby.NotReady("tables are loading")
		r.ok(err)
		r.fails(active.Switchover(r.ctx), midplane.ErrSwitchover, "1.1.2 is not ready: tables are loading")
		r.fails(standby.Switchover(r.ctx), midplane.ErrSwitchover, "tables are loading")
		r.until("the active knows", func() bool { return len(r.events(active, inspect.SwitchoverFailed)) == 2 })
		ready()
		_, err = active.NotReady("which is no reason to stay active")
		r.ok(err)
		r.switchOver(active, standby)
		r.ok(r.shutDown(standby))
		r.awaitRole(active, midplane.Active)
	})
}

func TestTheDeathOfACriticalProcessHandsTheRoleOver(t *testing.T) {
	r := daemonRig(t)
	one, two, _ := r.pairAndCard()
	first, second := r.share(one), r.share(two)
	onFirst, onSecond := r.criticalProcess(first), r.criticalProcess(second)
	r.ok(onFirst.Kill())
	term := r.awaitRole(two, midplane.Active).Term
	r.until("the handover is complete", func() bool { return r.status(one).Term == term })
	r.fails(two.Switchover(r.ctx), midplane.ErrSwitchover, `1.1.1 is not ready: its critical application "bgp" has died`)

	// With both lacking it, the role waits for the first to have it back.
	refusals := len(r.events(two, inspect.SwitchoverFailed))
	r.ok(second.Evict(onSecond.Pid))
	r.until("the handover is refused", func() bool { return len(r.events(two, inspect.SwitchoverFailed)) > refusals })
	r.awaitRole(two, midplane.Active)
	r.critical(r.client(first))
	r.awaitRole(one, midplane.Active)
	r.critical(r.client(second))
	r.until("the role can go back", func() bool { return one.Switchover(r.ctx) == nil })
}

func TestOnlyTheLastHoldersDeathCounts(t *testing.T) {
	r := daemonRig(t)
	active, standby, _ := r.pairAndCard()
	first, second := r.share(active), r.share(standby)
	released, closed, child := r.client(second), r.client(second), r.criticalProcess(second)
	r.critical(released)()
	r.critical(closed)
	r.ok(errors.Join(second.Evict(child.Pid), closed.Close(), second.Evict(os.Getpid())))
	r.switchOver(active, standby)

	r.critical(r.client(first))
	first.stop() // which is no fault of the application's
	r.critical(active)()
	r.switchOver(standby, active)

	_, err := standby.Critical(strings.Repeat("x", midplane.MaxName+1))
	r.fails(err, nil, "application's name")
}

func TestDeclarationsOutliveTheDaemon(t *testing.T) {
	r := daemonRig(t)
	active, standby, _ := r.pairAndCard()
	d := r.share(standby)
	node := r.client(d)
	r.critical(node)
	_, err := node.NotReady("loading")
	r.ok(err)
	r.kill(d)
	d = r.revive(d)
	r.until("the client is back", func() bool { _, err := node.Status(); return err == nil })
	refused := func(reason string) {
		r.until("a switchover is refused for "+reason, func() bool {
			err := d.Switchover(r.ctx)
			r.fails(err, midplane.ErrSwitchover)
			return strings.Contains(err.Error(), reason)
		})
	}
	refused("loading")
	r.ok(d.Evict(os.Getpid()))
	refused("bgp")
	r.awaitRole(active, midplane.Active)
}

func TestTheNextDaemonKnowsWhoIsDead(t *testing.T) {
	r := daemonRig(t)
	active, standby, _ := r.pairAndCard()
	d := r.share(standby)
	r.ok(r.criticalProcess(d).Kill())
	restart := func() {
		r.kill(d)
		d = r.revive(d)
		r.awaitRole(r.client(d), midplane.Standby)
		r.until("the mates are linked", func() bool {
			return r.peer(active, d.Addr()).Link == "up" && r.peer(d.Node, active.Addr()).Link == "up"
		})
	}
	restart()
	r.fails(d.Switchover(r.ctx), midplane.ErrSwitchover, `"bgp" is not back`)

	r.critical(r.client(d))() // and one that has ended on purpose is forgotten
	restart()
	r.switchOver(d.Node, active)
}

func TestAHandoverOutlastsServe(t *testing.T) {
	for name, serveAgain := range map[string]func(*rig, *daemon){
		"the same socket": func(r *rig, d *daemon) { r.shareAt(d.Node, d.socket) },
		"another socket":  func(r *rig, d *daemon) { r.share(d.Node) },
	} {
		t.Run(name, func(t *testing.T) {
			r := daemonRig(t)
			active, standby, _ := r.pairAndCard()
			ready, err := standby.NotReady("loading")
			r.ok(err)
			d := r.share(active)
			r.critical(r.client(d))
			r.ok(d.Evict(os.Getpid()))
			r.awaitEvent(active, inspect.SwitchoverFailed)
			d.stop()
			serveAgain(r, d)
			ready()
			r.awaitRole(standby, midplane.Active)
		})
	}
}
