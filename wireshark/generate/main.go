// Command generate rewrites the generated part of the dissector, in place.
package main

//go:generate go run . ../midplane.lua

import (
	"bytes"
	"errors"
	"fmt"
	"log"
	"math"
	"os"
	"strings"

	"github.com/midplane-net/midplane/wire"
)

const (
	beginning = "-- BEGIN generated from wire/ by go generate. Do not edit.\n"
	ending    = "-- END generated\n"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: generate midplane.lua")
	}
	script, err := os.ReadFile(os.Args[1])
	if err == nil {
		script, err = regenerate(script)
	}
	if err == nil {
		err = os.WriteFile(os.Args[1], script, 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func regenerate(script []byte) ([]byte, error) {
	before, rest, _ := bytes.Cut(script, []byte(beginning))
	_, after, found := bytes.Cut(rest, []byte(ending))
	if !found {
		return nil, errors.New("the script lacks the comments that enclose its generated part")
	}
	var b bytes.Buffer
	b.Write(before)
	b.WriteString(beginning)
	writeConstants(&b)
	writeNames(&b)
	writeLayouts(&b)
	b.WriteString(ending)
	b.Write(after)
	return b.Bytes(), nil
}

func writeConstants(b *bytes.Buffer) {
	fmt.Fprintf(b, "local DEFAULT_ETHERTYPE = %#x\n", wire.DefaultEtherType)
	fmt.Fprintf(b, "local VERSION = %d\n", wire.Version)
	fmt.Fprintf(b, "local HEADER_SIZE = %d\n", wire.HeaderSize)
	fmt.Fprintf(b, "local TAG_SIZE = %d\n", wire.TagSize)
	fmt.Fprintf(b, "local PREFIX_SIZE = %d\n", wire.PrefixSize)
	fmt.Fprintf(b, "local LONG_PREFIX_SIZE = %d\n", wire.LongPrefixSize)
	fmt.Fprintf(b, "local SIDE_SUFFIXES = { [%d] = \"\", [%d] = \".standby\" }\n", wire.Addr(0).Node().Side(), wire.Addr(0).Standby().Side())
}

func writeNames(b *bytes.Buffer) {
	b.WriteString("\nlocal names = {\n")
	writeEnum[wire.Kind](b)
	writeEnum[wire.RecordType](b)
	writeEnum[wire.SignalKind](b)
	writeEnum[wire.Role](b)
	writeEnum[wire.Reason](b)
	b.WriteString("}\n")
}

func writeEnum[T interface {
	~uint8
	fmt.Stringer
}](b *bytes.Buffer) {
	fmt.Fprintf(b, "\t%s = {\n", strings.TrimPrefix(fmt.Sprintf("%T", T(0)), "wire."))
	for value := range math.MaxUint8 + 1 {
		if name := T(value).String(); !strings.HasPrefix(name, "unknown(") {
			fmt.Fprintf(b, "\t\t[%d] = %q,\n", value, name)
		}
	}
	b.WriteString("\t},\n")
}

func writeLayouts(b *bytes.Buffer) {
	b.WriteString("\nlocal layouts = {\n")
	for _, part := range parts() {
		fmt.Fprintf(b, "\t[%q] = {\n", part.name)
		writeFields(b, "\t\t", part.layout())
		b.WriteString("\t},\n")
	}
	b.WriteString("}\n")
}

func writeFields(b *bytes.Buffer, indent string, fields []field) {
	for i, f := range fields {
		fmt.Fprintf(b, "%s{ name = %q, type = %q, size = %d", indent, f.name, f.kind, f.size)
		shared := i+1 < len(fields) && fields[i+1].offset == f.offset
		if shared || i > 0 && fields[i-1].offset == f.offset {
			fmt.Fprintf(b, ", mask = %#02x, stay = %t", f.mask, shared)
		}
		if f.added {
			b.WriteString(", added = true")
		}
		if f.element != nil {
			b.WriteString(", element = {\n")
			writeFields(b, indent+"\t", f.element)
			b.WriteString(indent + "}")
		}
		b.WriteString(" },\n")
	}
}
