// Package acceptance tests a redundant pair and a line card as real processes,
// over veth and with default settings. Traffic flows both ways throughout, and
// one checker sees every message that any of them consumes.
//
// The tests are short by default. Flags give the long forms:
//
//	go test ./test/acceptance -v -timeout 1h -switchovers 200 -failures 100 -endure 10m
//
// Other crews of processes test the state that survives a crash. Their long
// forms, and the cost of replication, are:
//
//	go test ./test/acceptance -v -timeout 1h -run EveryTable -routes 1000000 -downloads 20
//	go test ./test/acceptance -v -timeout 1h -run ReplicatedCounter -crashes 100
//	go test ./test/acceptance -v -run ReplicatedRate -compare 5s
//
// A shelf of daemons tests their restarts, instances of a service, and the directory.
// Their long forms are make restarts, make instances and make directory.
package acceptance
