package wireshark

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"github.com/midplane-net/midplane/wire"
)

// samplePayload ends one message, holds two, and begins a long one.
const (
	sampleLead    = "end"
	samplePayload = "\x00\x03one\x00\x04four\xff\xff\x00\x01\x00\x00begun"
)

// fill gives every field a random value. Only flags may come out zero.
func fill(random *rand.Rand, value reflect.Value) {
	switch value.Kind() {
	case reflect.Pointer:
		fill(random, value.Elem())
	case reflect.Struct:
		for _, member := range value.Fields() {
			fill(random, member)
		}
	case reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 2, 2))
		fallthrough
	case reflect.Array:
		for i := range value.Len() {
			fill(random, value.Index(i))
		}
	case reflect.Bool:
		value.SetBool(random.IntN(2) == 0)
	case reflect.String:
		value.SetString("näme"[:3+random.IntN(3)])
	case reflect.Uint8: // within every enumeration, and a priority
		value.SetUint(1 + random.Uint64N(3))
	default:
		value.SetUint(random.Uint64() | 0x100)
		if addr, ok := reflect.TypeAssert[wire.Addr](value); ok {
			value.SetUint(uint64(addr.WithSide(uint8(1 + random.IntN(4)))))
		}
	}
}

// everyRecord returns an empty record of each type that wire knows.
func everyRecord() (records []wire.Record) {
	for t := range byte(255) {
		body := binary.BigEndian.AppendUint16(append(make([]byte, wire.ControlHeaderSize), t), wire.MinMTU)
		for record, err := range new(wire.RecordReader).Records(append(body, make([]byte, wire.MinMTU+wire.TagSize)...)) {
			if err != nil {
				panic(err) // no record is longer than the smallest MTU
			}
			records = append(records, record)
		}
	}
	return records
}

// everyFrame returns padded frames of each kind and with each type of record.
func everyFrame(seed uint64, ethernet wire.Ethernet) (frames [][]byte) {
	random := rand.New(rand.NewPCG(seed, 0))
	var (
		header   wire.Header
		hello    wire.Hello
		data     wire.Data
		datagram wire.Datagram
	)
	for _, part := range []any{&header, &hello, &data, &datagram} {
		fill(random, reflect.ValueOf(part))
	}
	header.Source, header.Length = header.Source.WithSide(2), wire.HeaderSize
	hello.MTU, data.Lead = 1500, uint16(len(sampleLead))
	seal := wire.NewSeal(wire.InsecureKey, hello.Incarnation)
	add := func(kind wire.Kind, payload string, put func(body []byte) int) {
		frame := make([]byte, 1500)
		ethernet.Put(frame, wire.ChassisMAC, wire.MAC{2})
		body, length := frame[ethernet.Size():], wire.HeaderSize
		if header.Kind = kind; put == nil {
			header.Put(body)
		} else {
			length = seal.Close(body, header, put(body), []byte(payload))
		}
		frames = append(frames, frame[:ethernet.Size()+length+3])
	}
	add(wire.KindHello, "", hello.Put)
	add(wire.KindData, sampleLead+samplePayload, func(body []byte) int { data.Put(body); return wire.DataHeaderSize })
	add(wire.KindDatagram, samplePayload, datagram.Put)
	add(wire.KindProbe, "", nil)
	add(wire.KindEcho, "", nil)
	for _, record := range everyRecord() {
		add(wire.KindControl, "", func(body []byte) int {
			wire.PutReceiver(body, wire.Tag(random.Uint64()))
			records := body[:wire.ControlHeaderSize]
			for range 2 {
				fill(random, reflect.ValueOf(record))
				records = new(wire.RecordWriter).Append(records, record)
			}
			return len(records)
		})
	}
	return frames
}

func writeCapture(t *testing.T, frames [][]byte) (path string) {
	t.Helper()
	var file bytes.Buffer
	w := pcapgo.NewWriter(&file)
	err := w.WriteFileHeader(65536, layers.LinkTypeEthernet)
	for _, frame := range frames {
		err = errors.Join(err, w.WritePacket(gopacket.CaptureInfo{Length: len(frame), CaptureLength: len(frame)}, frame))
	}
	path = filepath.Join(t.TempDir(), "frames.pcap")
	if err = errors.Join(err, os.WriteFile(path, file.Bytes(), 0o600)); err != nil {
		t.Fatal(err)
	}
	return path
}
