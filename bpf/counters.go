package bpf

import "fmt"

// causeNames are the names that users see.
var causeNames = [steerCauseCAUSES]string{
	steerCauseREDIRECTED:        "xdp_redirected", // handed to a socket
	steerCausePASSED:            "xdp_passed",     // not ours, and left to the kernel
	steerCauseNOT_JOINED:        "xdp_not_joined", // dropped: for a group that we are not in
	steerCauseNOT_FOR_US:        "xdp_not_for_us", // dropped: for another unicast address
	steerCauseNO_SOCKET:         "xdp_no_socket",  // dropped: on a queue with no socket
	steerCausePROBE_ANSWERED:    "xdp_probes_answered",
	steerCausePROBE_MALFORMED:   "xdp_probes_malformed",   // cut short, of another version, or from a multicast address
	steerCausePROBE_MISDIRECTED: "xdp_probes_misdirected", // for another address or token
	steerCausePROBE_EXPIRED:     "xdp_probes_expired",     // past the deadline
}

// Counters says by name what the program has done since it was loaded. Each
// frame is counted once.
func (p *Program) Counters() (map[string]uint64, error) {
	counters := map[string]uint64{}
	for cause, name := range causeNames {
		var perCPU []uint64
		if err := p.objects.Counters.Lookup(steerCause(cause), &perCPU); err != nil {
			return nil, fmt.Errorf("read the XDP program's counters: %w", err)
		}
		for _, n := range perCPU {
			counters[name] += n
		}
	}
	return counters, nil
}
