// Package e2e tests the public API from end to end: on nodes in memory, through a
// daemon, and over veth.
package e2e
