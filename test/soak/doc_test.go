// Package soak runs real daemons in network namespaces, under mixed traffic and
// random faults, and checks the promises from end to end.
//
// Each card has a daemon and one application, which is this test binary again.
// All applications write what they see to one pipe. A receiver writes before it
// consumes, and a sender after its flush, so the journal's order is the order of
// cause and effect, and no check needs a clock.
package soak
