package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/table"
	"github.com/midplane-net/midplane/test/internal/rig"
)

func dump(c *rig.Lab, card, name string, flags ...string) string {
	c.T.Helper()
	return look(c, card, append([]string{"table", "dump", name, "--owner=1.1"}, flags...)...).Exits(0)
}

func TestATableOutlastsItsWriters(t *testing.T) {
	c := newLab(t, "1.1.1,1.1.2,1.2.1")
	c.On("1.2.1", "table", "dump", "fib", "--owner=1.1", "--timeout=1ms").Exits(1, "table fib of 1.1 has no writer")
	first, second := c.On("1.1.1", "table", "serve", "fib"), c.On("1.1.2", "table", "serve", "fib")
	watch := c.On("1.2.1", "table", "watch", "fib", "--owner=1.1", "--prefix=red/")
	second.Input("put red/second 2\n") // which waits for its turn, and does not end it
	first.Tell("put red/old via eth0\r\nput \"blue \\x1b\" \"\"\nput red/kept 1\nbegin\nput red/listed 1")
	awaitOutput(t, watch, "put red/listed 1")
	awaitOutput(t, watch, "synced")
	const odd = `put "blue \x1b" ""` + "\n"
	rig.Same(t, dump(c, "1.2.1", "fib"), odd+"put red/kept 1\nput red/listed 1\nput red/old \"via eth0\"\n")
	rig.Same(t, dump(c, "1.1.2", "fib", "--prefix=blue"), odd)
	c.On("1.1.1", "table", "serve", "fib").Exits(1, "another writer")
	rig.Eventually(t, "no stream to seem blocked", func() bool { return !strings.Contains(c.On("1.1.1", "streams").Exits(0), "BLOCKED") })

	// The switchovers cut the first's listing in two, and lose none of its lines.
	names := c.On("1.2.1", "names", "fi", "--follow")
	awaitOutput(t, names, "added", "fib", "1.1.2", "standby, owner 1.1")
	c.On("1.1.1", "switchover").Exits(0)
	awaitOutput(t, watch, "put red/second 2")
	awaitOutput(t, names, "added", "fib", "1.1.2", "writer, owner 1.1")
	first.Tell("delete red/old\nend")
	rig.Contains(t, dump(c, "1.2.1", "fib"), "red/old")
	c.On("1.1.1", "switchover").Exits(0)
	first.AwaitComplaint("line 7: the listing from line 4 deletes nothing")
	awaitOutput(t, watch, "delete red/old")
	const red = "put red/kept 1\nput red/listed 1\nput red/second 2\n"
	rig.Same(t, dump(c, "1.2.1", "fib"), odd+red)

	second.Signal(syscall.SIGTERM).Exits(0)
	first.Signal(syscall.SIGINT).Exits(1, "rejected lines: 1")
	watch.AwaitComplaint("stale: table fib of 1.1 has no writer")
	rig.Contains(t, words(look(c, "1.1.1", "table", "status", "fib").Exits(1, "has no writer")), fmt.Sprint("reader 1.2.1 ", watch.PID, " stale 3"))

	// What was watched makes the same table.
	c.On("1.1.1", "table", "serve", "copy").Input(watch.Signal(syscall.SIGTERM).Exits(0))
	rig.Eventually(t, "the copy", func() bool { return dump(c, "1.2.1", "copy") == red })
	c.On("1.2.1", "table", "status", "copy").Exits(1, "table copy of 1.2 has no writer; try --owner 1.1")
}

func TestTablesAreShown(t *testing.T) {
	c := newLab(t, "1.1.1,1.2.1", "--", "--metrics", "127.0.0.1:9477")
	serve := c.On("1.1.1", "table", "serve", "fib").Input("put a 1\nput \"b\\x1b\" 2\n")
	watch := c.On("1.2.1", "table", "watch", "fib", "--owner=1.1")
	node, err := midplane.Dial(c.Socket("1.1.1"))
	rig.Must(t, err)
	defer func() { _ = node.Close() }()
	_, err = table.Open(t.Context(), node, node.Addr().Node(), "fib", func(changes []table.Change) error {
		for i := range changes {
			if changes[i].Key[0] == 'b' {
				changes[i].Refused = errors.New("no\nroom")
			}
		}
		return nil
	})
	rig.Must(t, err)
	var status table.Status
	rig.Eventually(t, "both readers", func() bool {
		p := look(c, "1.1.1", "table", "status", "fib", "--json")
		if p.Wait() != 0 {
			return false
		}
		status = table.Status{}
		rig.Must(t, json.Unmarshal([]byte(p.Stdout.String()), &status))
		r := status.Readers
		return len(r) == 2 && r[0].Synced && r[0].Refused == 1 && r[1].Synced && r[1].Entries == 2 && r[1].Lag == 0
	})
	rig.Contains(t, words(look(c, "1.2.1", "table", "status", "fib", "--owner=1.1").Exits(0)),
		fmt.Sprintf("writer 1.1.1 %d synced 2 0 %016x", serve.PID, status.Writer.Digest),
		fmt.Sprintf("reader 1.2.1 %d synced 2 0 %016x", watch.PID, status.Writer.Digest), `b\x1b no\nroom`)
	rig.Same(t, words(c.On("1.1.1", "names", "f").Exits(0)), fmt.Sprintf("NAME KIND ADDR PID PART fib table 1.1.1 %d writer, owner 1.1 "+
		"fib table 1.1.1 %d reader, owner 1.1 fib table 1.2.1 %d reader, owner 1.1", serve.PID, status.Readers[0].PID, watch.PID))
	rig.Same(t, c.On("1.1.1", "names", "table/", "--json").Exits(0), "[]\n")
	rig.Eventually(t, "top to show the table", func() bool {
		return strings.Contains(words(c.On("1.2.1", "top", "--count=1").Exits(0)), "RESYNCS REFUSED fib 1.1 1.1.1 2 2 0 0 ")
	})

	// A reader that is stopped holds nothing up, and neither questions nor late answers count as lost.
	watch.Signal(syscall.SIGSTOP)
	const fib = `owner="1.1",table="fib"} `
	var metrics string
	rig.Eventually(t, "the metrics", func() bool {
		metrics = scrape(c, "1.1.1")
		return strings.Contains(metrics, "midplane_table_entries{"+fib+"2") && strings.Contains(metrics, `midplane_table_refused_keys{card="1.1.1",`+fib+"1")
	})
	rig.Contains(t, metrics, `midplane_table_copies_stale{card="1.2.1",`+fib+"1", `midplane_table_lag_writes{card="1.1.1",`+fib+"0", "midplane_table_resyncs{")
	rig.Contains(t, scrape(c, "1.2.1"), "midplane_table_has_writer{"+fib+"1", `name="table/fib/1.1/*"`)
	silent := c.On("1.1.1", "table", "status", "fib", "--timeout=200ms")
	awaitOutput(t, silent, "reader", "1.2.1", "silent")
	silent.Kill()
	watch.Signal(syscall.SIGCONT)
	look(c, "1.1.1", "table", "status", "fib").Exits(0) // which it answers after the others
	for _, card := range []string{"1.1.1", "1.2.1"} {
		if lost := rig.Report[inspect.Status](c, card, "status").Counters["messages_lost"]; lost > 0 {
			t.Errorf("%s counts %d messages as lost", card, lost)
		}
	}
}
