package system

import (
	"fmt"
	"math"
	"os/exec"
	"strings"

	"github.com/midplane-net/midplane/bench/internal/workload"
)

var norm = &System{
	Name:    "norm",
	Kinds:   throughputOnly,
	maxSize: func(int) int { return math.MaxUint16 },
	adapter: &adapter{source: "norm.cpp", flags: normFlags, settings: normSettings},
}

func normFlags() ([]string, error) {
	probe := exec.Command(compilerFor("norm.cpp"), "-E", "-x", "c++", "-")
	probe.Stdin = strings.NewReader("#include <normApi.h>")
	if err := probe.Run(); err != nil {
		return nil, fmt.Errorf("no C++ compiler that finds normApi.h: %w", err)
	}
	return []string{"-lnorm"}, nil
}

func normSettings(job workload.Job) map[string]any {
	const normHeaders = 48
	// A fixed rate does better than NORM's congestion control. So does a window
	// that fits the receivers' sockets, since it overruns them otherwise.
	rate, window := uint64(100e9), 2<<20
	switch {
	case job.LinkRate > 0:
		rate, window = job.LinkRate*96/100/uint64(job.Senders), 1<<20
	case job.Loss > 0:
		rate, window = 2500e6, 4<<20 // unpaced, it is slow to hear of losses
	case job.Multicast():
		window = 1 << 20
	}
	return map[string]any{
		"NORM_ADDRESS":   destination(job),
		"NORM_PORT":      port,
		"NORM_INTERFACE": job.Station().Interface,
		"NORM_RECEIVERS": len(job.Receivers()),
		"NORM_SEGMENT":   job.Station().MTU - ipHeaders - normHeaders,
		"NORM_RATE":      rate,
		"NORM_WINDOW":    window,
		"NORM_SOCKET":    socketBuffer,
	}
}
