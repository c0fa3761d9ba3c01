package system

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/midplane-net/midplane/bench/internal/workload"
)

const aeronTerm = 16 << 20

var aeron = &System{
	Name:    "aeron",
	Kinds:   messageKinds,
	maxSize: aeronMaxSize,
	adapter: aeronAdapter(func(mtu int) int { return (mtu - ipHeaders) &^ 31 }),
}

// aeron64k sends the largest datagrams that Aeron can, and lets IP cut them up.
// One lost frame costs a whole datagram.
var aeron64k = &System{
	Name:    "aeron-64k",
	Kinds:   throughputOnly,
	Fragile: true,
	maxSize: aeronMaxSize,
	adapter: aeronAdapter(func(int) int { return 65504 }),
}

func aeronMaxSize(int) int { return aeronTerm / 8 }

func aeronAdapter(datagram func(mtu int) int) *adapter {
	return &adapter{
		source:   "aeron.c",
		flags:    aeronFlags,
		settings: func(job workload.Job) map[string]any { return aeronSettings(job, datagram(job.Station().MTU)) },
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
	// Aeron does not back off, so what it has in flight must fit the queue of a
	// slow port. Its socket feels its own uplink; only the window limits an incast.
	const inFlight = 192 << 10
	window, sendBuffer := 2<<20, socketBuffer
	switch {
	case job.LinkRate > 0 && job.Senders > 1:
		window = max(inFlight/job.Senders, 2*datagram)
	case job.LinkRate > 0:
		sendBuffer = inFlight / 2 // the kernel doubles it
	}
	receiverNap := nap
	if job.Drops() {
		receiverNap = 0 // it would delay each repair
	}
	settings := map[string]any{
		"NAP": receiverNap.Nanoseconds(),

		"AERON_DIR":                            filepath.Join(job.Directory, "aeron"),
		"AERON_THREADING_MODE":                 "INVOKER",
		"AERON_TERM_BUFFER_LENGTH":             aeronTerm,
		"AERON_TERM_BUFFER_SPARSE_FILE":        false,
		"AERON_CLIENT_PRE_TOUCH_MAPPED_MEMORY": true,
		"AERON_MTU_LENGTH":                     datagram,
		"AERON_SOCKET_SO_RCVBUF":               socketBuffer,
		"AERON_SOCKET_SO_SNDBUF":               sendBuffer,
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
