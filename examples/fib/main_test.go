package main

import "testing"

func TestTablesEndEqual(t *testing.T) {
	if err := run(1000, 2000); err != nil {
		t.Fatal(err)
	}
}
