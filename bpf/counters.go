package bpf

import "fmt"

// Counters says what the program did. Each frame is counted once.
type Counters struct {
	Redirected uint64 // handed to a socket
	Passed     uint64 // not ours, and left to the kernel
	NotJoined  uint64 // dropped: for a group that we are not in
	NotForUs   uint64 // dropped: for another unicast address
	NoSocket   uint64 // dropped: on a queue with no socket

	ProbesAnswered    uint64
	ProbesMalformed   uint64 // cut short, of another version, or from a multicast address
	ProbesMisdirected uint64 // for another address or token
	ProbesExpired     uint64 // past the deadline
}

// Counters returns the totals since the program was loaded.
func (p *Program) Counters() (Counters, error) {
	var c Counters
	for cause, total := range map[steerCause]*uint64{
		steerCauseREDIRECTED:        &c.Redirected,
		steerCausePASSED:            &c.Passed,
		steerCauseNOT_JOINED:        &c.NotJoined,
		steerCauseNOT_FOR_US:        &c.NotForUs,
		steerCauseNO_SOCKET:         &c.NoSocket,
		steerCausePROBE_ANSWERED:    &c.ProbesAnswered,
		steerCausePROBE_MALFORMED:   &c.ProbesMalformed,
		steerCausePROBE_MISDIRECTED: &c.ProbesMisdirected,
		steerCausePROBE_EXPIRED:     &c.ProbesExpired,
	} {
		var perCPU []uint64
		if err := p.objects.Counters.Lookup(cause, &perCPU); err != nil {
			return Counters{}, fmt.Errorf("read the XDP program's counters: %w", err)
		}
		for _, n := range perCPU {
			*total += n
		}
	}
	return c, nil
}
