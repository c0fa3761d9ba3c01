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
}

type field struct {
	name, kind   string
	offset, size int
	mask         byte    // the bits that it has in its first byte
	element      []field // of a list
}

func parts() []part {
	header, data, datagram, hello := new(wire.Header), new(wire.Data), new(wire.Datagram), new(wire.Hello)
	all := []part{
		{"header", header, inBody(header.Put)},
		{wire.KindData.String(), data, inBody(data.Put)},
		{wire.KindDatagram.String(), datagram, inBody(func(body []byte) { datagram.Put(body) })},
		{wire.KindHello.String(), hello, inBody(func(body []byte) { hello.Put(body) })},
	}
	for t := range byte(math.MaxUint8) {
		const fieldsSize = wire.MinMTU // enough zeros for any record
		body := binary.BigEndian.AppendUint16(append(make([]byte, wire.ControlHeaderSize), t), fieldsSize)
		for record, err := range new(wire.RecordReader).Records(append(body, make([]byte, fieldsSize+wire.TagSize)...)) {
			if err != nil {
				panic(err) // no record is longer than the smallest MTU
			}
			all = append(all, part{record.Type().String(), record, func() []byte {
				encoded := new(wire.RecordWriter).Append(nil, record)
				return encoded[3:] // the type and the length are no fields
			}})
		}
	}
	return all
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
	f.mask = before[f.offset] ^ after[f.offset]
	return f
}
