package main

import (
	"cmp"
	"encoding/binary"
	"math"
	"reflect"
	"slices"
	"strings"

	"github.com/midplane-net/midplane/wire"
)

// A part is a header or a record. Its layout is learnt from wire's own encoder,
// by changing one field at a time and seeing which byte changes first.
type part struct {
	name   string
	value  any // points to the zero struct that encode writes
	encode func() []byte
	added  int // how many of the last bytes an earlier release may leave out
}

type field struct {
	name, kind   string
	offset, size int
	mask         byte    // the bits that it has in its first byte
	element      []field // of a list
	added        bool
}

func parts() []part {
	header, data, datagram, hello := new(wire.Header), new(wire.Data), new(wire.Datagram), new(wire.Hello)
	all := []part{
		{"header", header, inBody(header.Put), 0},
		{wire.KindData.String(), data, inBody(data.Put), 0},
		{wire.KindDatagram.String(), datagram, inBody(func(body []byte) { datagram.Put(body) }), 0},
		{wire.KindHello.String(), hello, func() []byte { return helloBody(hello) }, addedToHello()},
	}
	for t := range byte(math.MaxUint8) {
		const fieldsSize = wire.MinMTU // enough zeros for any record
		record := zeroRecord(t, fieldsSize)
		if record == nil {
			continue
		}
		encode := func() []byte { return new(wire.RecordWriter).Append(nil, record)[3:] } // the type and the length are no fields
		added := dispensable(len(encode()), func(size int) bool { return zeroRecord(t, size) != nil })
		all = append(all, part{record.Type().String(), record, encode, added})
	}
	return all
}

// zeroRecord returns the record of that type that so many zeros make, or nil.
func zeroRecord(t byte, size int) wire.Record {
	body := binary.BigEndian.AppendUint16(append(make([]byte, wire.ControlHeaderSize), t), uint16(size))
	for record, err := range new(wire.RecordReader).Records(append(body, make([]byte, size+wire.TagSize)...)) {
		if err == nil {
			return record
		}
	}
	return nil
}

func helloBody(hello *wire.Hello) []byte {
	body := make([]byte, wire.MinMTU)
	return body[:hello.Put(body)]
}

func addedToHello() int {
	body := helloBody(&wire.Hello{MTU: wire.MinMTU, MACs: make([]wire.MAC, 1)})
	return dispensable(len(body), func(size int) bool {
		return size >= wire.HeaderSize && new(wire.Hello).Parse(body[:size+wire.TagSize]) == nil
	})
}

// dispensable returns how far short of size the shortest readable encoding is.
func dispensable(size int, readable func(size int) bool) int {
	shortest := 0
	for !readable(shortest) {
		shortest++
	}
	return size - shortest
}

func inBody(put func(body []byte)) func() []byte {
	return func() []byte {
		body := make([]byte, wire.MinMTU)
		put(body)
		return body
	}
}

func (p part) layout() []field { return p.fieldsOf("", reflect.ValueOf(p.value).Elem()) }

// fieldsOf names fields as midplanectl decode does.
func (p part) fieldsOf(name string, value reflect.Value) (fields []field) {
	if value.Kind() != reflect.Struct {
		return []field{p.locate(name, value)}
	}
	for member, inner := range value.Fields() {
		innerName := name
		if !member.Anonymous {
			innerName = strings.TrimPrefix(name+"."+strings.ToLower(member.Name), ".")
		}
		fields = append(fields, p.fieldsOf(innerName, inner)...)
	}
	slices.SortStableFunc(fields, func(a, b field) int { return cmp.Compare(a.offset, b.offset) })
	return fields
}

func (p part) locate(name string, value reflect.Value) field {
	defer value.SetZero()
	f := field{name: name, kind: value.Type().Name(), size: int(value.Type().Size())}
	before := p.encode()
	switch value.Kind() {
	case reflect.Bool:
		value.SetBool(true)
	case reflect.String:
		value.SetString("x")
		f.size = 1
	case reflect.Array:
		value.Index(0).SetUint(math.MaxUint8)
	case reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 1, 1))
		f.kind, f.size, f.element = "list", 1, p.fieldsOf(name, value.Index(0))
	default:
		value.SetUint(math.MaxUint64)
		if value.Type() == reflect.TypeFor[wire.Priority]() {
			value.SetUint(uint64(wire.MaxPriority))
		}
	}
	after := p.encode()
	for before[f.offset] == after[f.offset] {
		f.offset++
	}
	f.mask, f.added = before[f.offset]^after[f.offset], f.offset >= len(before)-p.added
	return f
}
