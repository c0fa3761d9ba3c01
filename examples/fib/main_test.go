package main

import "testing"

func TestTablesEndEqual(t *testing.T) {
	if err := run(); err != nil {
		t.Fatal(err)
	}
}
