package wire

import (
	"fmt"
	"io"
	"log/slog"
)

// String keeps the key out of logs.
func (Key) String() string { return "(secret key)" }

// Format does so for every verb.
func (k Key) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, k.String()) }

// LogValue does so for every handler of package slog.
func (k Key) LogValue() slog.Value { return slog.StringValue(k.String()) }

// MarshalText does so for JSON and its like. The text cannot be read back.
func (k Key) MarshalText() ([]byte, error) { return []byte(k.String()), nil }
