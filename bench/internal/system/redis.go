package system

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/midplane-net/midplane/bench/internal/workload"
)

// redis has a server on each card: the master beside the writer, and a replica as each
// reader's copy. A worker talks to its own card's, through a Unix socket.
var redis = &System{
	Name:       "redis",
	Kinds:      []workload.Kind{workload.TableLoad, workload.TableLate},
	BothCores:  daemon.BothCores,
	Offload:    true,
	Server:     true,
	MaxEntries: 2_000_000,
	openTable:  openRedis,
	requires:   "redis-server",
}

// Nothing is stored, compressed or summed, a sync begins at once and is loaded straight from
// the socket, and no replica is dropped for being behind.
const redisConfig = `
bind %v
port %d
protected-mode no
unixsocket %q
dir %q
logfile /dev/null
save ""
appendonly no
rdbcompression no
rdbchecksum no
repl-diskless-sync yes
repl-diskless-sync-delay 0
repl-diskless-load on-empty-db
client-output-buffer-limit replica 0 0 0
`

type redisTable struct {
	*redisConn
	master workload.Station
}

func openRedis(job workload.Job) (workload.Table, error) {
	cmd := exec.Command("redis-server", "-")
	cmd.Stdin, cmd.Stderr = strings.NewReader(fmt.Sprintf(redisConfig, job.Station().IP, port, socketOf(job), job.Directory)), os.Stderr
	conn, err := startServer(cmd, func() (net.Conn, error) { return net.Dial("unix", socketOf(job)) })
	if err != nil {
		return nil, err
	}
	return redisTable{newRedisConn(conn), job.Stations[0]}, nil
}

// List reads no reply until it has sent all.
func (t redisTable) List(batches iter.Seq[[]workload.Entry]) error {
	var arguments [][]byte
	sent := 0
	for batch := range batches {
		arguments = arguments[:0]
		for _, entry := range batch {
			arguments = append(arguments, entry.Key, entry.Value)
		}
		t.send("MSET", arguments...)
		sent++
	}
	for range sent {
		if _, err := t.receive(); err != nil {
			return err
		}
	}
	return nil
}

// Flush gives the replicas something to confirm, since one that has just synced may
// have to wait a second for its stream to begin.
func (t redisTable) Flush(copies int) error {
	if _, err := t.call("PUBLISH", "flush", ""); err != nil {
		return err
	}
	_, err := t.call("WAIT", strconv.Itoa(copies), "0")
	return err
}

func (t redisTable) Follow(held iter.Seq2[[]byte, []byte]) error {
	if held != nil {
		return errors.New("a replica cannot begin with entries of its own")
	}
	if _, err := t.call("REPLICAOF", t.master.IP.String(), strconv.Itoa(port)); err != nil {
		return err
	}
	for ; ; time.Sleep(pollTime) {
		if info, err := t.call("INFO", "replication"); err != nil || bytes.Contains(info, []byte("master_link_status:up")) {
			return err
		}
	}
}

func (t redisTable) Len() (int, error) {
	t.send("DBSIZE")
	return t.receiveNumber()
}

func (t redisTable) Lookup(entries []workload.Entry) ([][]byte, error) {
	keys := make([][]byte, len(entries))
	for i, entry := range entries {
		keys[i] = entry.Key
	}
	t.send("MGET", keys...)
	return t.receiveArray()
}
