// Package acceptance tests a redundant pair and a line card as real processes,
// over veth and with default settings. Traffic flows both ways throughout, and
// one checker sees every message that any of them consumes.
//
// The tests are short by default. Flags give the long forms:
//
//	go test ./internal/acceptance -v -timeout 1h -switchovers 200 -failures 100 -endure 10m
package acceptance
