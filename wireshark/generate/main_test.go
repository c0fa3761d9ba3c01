package main

import (
	"bytes"
	"os"
	"testing"
)

func TestDissectorIsCurrent(t *testing.T) {
	script, err := os.ReadFile("../midplane.lua")
	if err != nil {
		t.Fatal(err)
	}
	if fresh, err := regenerate(script); err != nil || !bytes.Equal(fresh, script) {
		t.Errorf("midplane.lua is stale: run go generate ./wireshark (error: %v)", err)
	}
}
