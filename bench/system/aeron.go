package system

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/midplane-net/midplane/bench/workload"
)

const aeronTerm = 16 << 20

var (
	aeron = newAeron("aeron", messageKinds, func(mtu int) int { return (mtu - ipHeaders) &^ 31 })
	// aeron64k sends the largest datagrams that Aeron can, and lets IP cut them up.
	aeron64k = newAeron("aeron-64k", throughputOnly, func(int) int { return 65504 })
)

func newAeron(name string, kinds []workload.Kind, datagram func(mtu int) int) *System {
	return &System{
		Name:    name,
		Kinds:   kinds,
		maxSize: func(int) int { return aeronTerm / 8 },
		adapter: &adapter{
			source:   "aeron.c",
			flags:    aeronFlags,
			settings: func(job workload.Job) map[string]any { return aeronSettings(job, datagram(job.Station().MTU)) },
		},
	}
}

func aeronFlags() ([]string, error) {
	home := os.Getenv("AERON_HOME")
	if home == "" {
		return nil, errors.New("set AERON_HOME to the directory with include/ and lib/ of Aeron's C driver and client")
	}
	include, lib := filepath.Join(home, "include"), filepath.Join(home, "lib")
	if _, err := os.Stat(filepath.Join(include, "aeronmd", "aeronmd.h")); err != nil {
		return nil, err
	}
	return []string{"-I" + include + "/aeron", "-I" + include + "/aeronmd", "-L" + lib, "-Wl,-rpath," + lib, "-laeron_driver", "-laeron"}, nil
}

func aeronSettings(job workload.Job, datagram int) map[string]any {
	window := 2 << 20
	if job.LinkRate > 0 {
		// Aeron's window is fixed, so together the senders' must fit a port's queue.
		window = max(192<<10/job.Senders, 2*datagram)
	}
	settings := map[string]any{
		"AERON_DIR":                            filepath.Join(job.Directory, "aeron"),
		"AERON_THREADING_MODE":                 "INVOKER",
		"AERON_TERM_BUFFER_LENGTH":             aeronTerm,
		"AERON_TERM_BUFFER_SPARSE_FILE":        false,
		"AERON_CLIENT_PRE_TOUCH_MAPPED_MEMORY": true,
		"AERON_MTU_LENGTH":                     datagram,
		"AERON_SOCKET_SO_RCVBUF":               socketBuffer,
		"AERON_SOCKET_SO_SNDBUF":               socketBuffer,
		"AERON_RCV_INITIAL_WINDOW_LENGTH":      window,

		"AERON_RECEIVER_IO_VECTOR_CAPACITY":               16,
		"AERON_SENDER_IO_VECTOR_CAPACITY":                 16,
		"AERON_NETWORK_PUBLICATION_MAX_MESSAGES_PER_SEND": 16,

		// The default repair timers suit a wide network, and cost most of the rate under loss.
		"AERON_NAK_MULTICAST_GROUP_SIZE":  len(job.Receivers()),
		"AERON_NAK_MULTICAST_MAX_BACKOFF": "100us",
		"AERON_RETRANSMIT_UNICAST_LINGER": "100us",
	}
	station := job.Station()
	endpoint := func(address any) string { return fmt.Sprintf("aeron:udp?endpoint=%v:%d", address, port) }
	publication, subscription := endpoint(destination(job)), endpoint(station.IP)
	if job.Multicast() {
		subscription = fmt.Sprintf("%s|interface=%v", publication, station.IP)
		publication = fmt.Sprintf("%s|fc=min,g:/%d", subscription, len(job.Receivers()))
	}
	if job.To() != nil {
		settings["PUBLICATION"] = publication
	}
	if job.From() != nil {
		settings["SUBSCRIPTION"] = subscription
	}
	return settings
}
