package main

import (
	"bytes"
	"encoding/json"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/midplane-net/midplane/bench"
	"github.com/midplane-net/midplane/internal/lab"
	"github.com/midplane-net/midplane/internal/testenv"
)

// asCommand makes the test binary act as midplane-bench, and so its workers too.
const asCommand = "MIDPLANE_BENCH_TEST_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
		return
	}
	m.Run()
}

// start runs the command, and returns a function that waits for its output.
func start(t *testing.T, launch func(*exec.Cmd) error, arguments ...string) (wait func() []byte) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), os.Args[0], append(arguments, "--json", "--rounds=1", "--duration=30ms")...)
	var output, progress bytes.Buffer
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), asCommand+"=1", "AERON_HOME="), &output, &progress
	if err := launch(cmd); err != nil {
		t.Fatal(err)
	}
	return func() []byte {
		t.Helper()
		if err := cmd.Wait(); err != nil {
			t.Fatalf("%v\n%s", err, &progress)
		}
		return output.Bytes()
	}
}

// wantRows checks which scenarios and systems have a figure.
func wantRows(t *testing.T, output []byte, want string) {
	t.Helper()
	var results []bench.Result
	if err := json.Unmarshal(output, &results); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, r := range results {
		s, _ := bench.ParseScenario(r.Scenario)
		metric := s.Headline()
		if metric == bench.ActiveCPU { // an idle daemon may well sleep through the whole trial
			metric = bench.ActiveResident
		}
		if r.Metric == metric && r.Value > 0 {
			got = append(got, r.Scenario+"/"+r.System)
		}
	}
	if !slices.Equal(got, strings.Fields(want)) {
		t.Errorf("got rows %v, want %s", got, want)
	}
}

func TestInTheLab(t *testing.T) {
	testenv.RequireRoot(t)
	charts := t.TempDir()
	wait := start(t, (*exec.Cmd).Start, "--scenario=fanout3-64,incast2-100,rtt", "--systems=midplane,floor,tcp,aeron", "--charts", charts)
	wantRows(t, wait(), `
		fanout3-64/midplane fanout3-64/floor fanout3-64/tcp
		incast2-100/midplane incast2-100/tcp
		rtt/midplane rtt/floor rtt/tcp`)
	for _, name := range []string{"throughput-members.svg", "rtt.svg"} {
		if _, err := os.Stat(filepath.Join(charts, name)); err != nil {
			t.Error(err)
		}
	}
}

func TestThroughTheDaemon(t *testing.T) {
	testenv.RequireRoot(t)
	wait := start(t, (*exec.Cmd).Start, "--scenario=connection1-64,pipe2-64,goroutines1-64,idle", "--systems=midplane-daemon,tcp")
	wantRows(t, wait(), "connection1-64/midplane-daemon pipe2-64/midplane-daemon goroutines1-64/midplane-daemon idle/midplane-daemon")
}

func TestOpenGroupsConnsAndCalls(t *testing.T) {
	testenv.RequireRoot(t)
	wait := start(t, (*exec.Cmd).Start, "--scenario=open2-64,rtt-netconn,anycalls2-64", "--systems=midplane,tcp")
	wantRows(t, wait(), "open2-64/midplane rtt-netconn/midplane rtt-netconn/tcp anycalls2-64/midplane")
}

func TestTables(t *testing.T) {
	testenv.RequireRoot(t)
	// One reader, since Redis may let a second wait for a second.
	wait := start(t, (*exec.Cmd).Start, "--scenario=table1-100-2k,table-late-2k")
	want := "table1-100-2k/midplane-daemon table1-100-2k/redis table-late-2k/midplane-daemon table-late-2k/redis"
	if _, err := exec.LookPath("redis-server"); err != nil {
		want = "table1-100-2k/midplane-daemon table-late-2k/midplane-daemon"
	}
	waitForOthers := start(t, (*exec.Cmd).Start, "--scenario=table-resync-2k,table-takeover-2k")
	wantRows(t, wait(), want)
	wantRows(t, waitForOthers(), "table-resync-2k/midplane-daemon table-takeover-2k/midplane-daemon")
}

func TestOneProcessOnEachHost(t *testing.T) {
	cards := testenv.Chassis(t, lab.Config{Cards: 3, IPv4: true}).Cards
	on := func(card *lab.Card) func(*exec.Cmd) error {
		return func(cmd *exec.Cmd) error { return card.Start(cmd) }
	}
	address := netip.AddrPortFrom(cards[0].Cables[0].IP(), 7000).String()
	wait := start(t, on(cards[0]), "--iface=eth0", "--listen", address, "--hosts=3", "--scenario=fanout2-64,loss2-64,rtt", "--systems=floor,tcp")
	for _, card := range cards[1:] {
		waitForAgent := start(t, on(card), "--iface=eth0", "--join", address)
		defer waitForAgent()
	}
	wantRows(t, wait(), "fanout2-64/floor fanout2-64/tcp rtt/floor rtt/tcp")
}
