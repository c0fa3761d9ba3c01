// Package layer decodes midplane's frames with gopacket. Importing it registers
// the default EtherType, with or without a VLAN tag.
package layer

import (
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/midplane-net/midplane/wire"
)

// Type is the layer's type. Its number is the default EtherType, which is well
// within the range that gopacket leaves to applications.
var Type = gopacket.RegisterLayerType(wire.DefaultEtherType, gopacket.LayerTypeMetadata{Name: "Midplane", Decoder: gopacket.DecodeFunc(decode)})

func init() { RegisterEtherType(wire.DefaultEtherType) }

// RegisterEtherType has gopacket take another EtherType for midplane's. It must
// not be concurrent with any decoding.
func RegisterEtherType(etherType layers.EthernetType) {
	layers.EthernetTypeMetadata[etherType] = layers.EnumMetadata{DecodeWith: Type, Name: "Midplane", LayerType: Type}
}

// A Frame is all that follows the EtherType. Its contents are what anyone can
// read, and its payload is the sealed messages and the tag. Nothing in it is
// authentic until [Keyring.Open] says so.
type Frame struct {
	layers.BaseLayer
	wire.Header

	// The header's Kind says which of these is set.
	Data     wire.Data
	Datagram wire.Datagram
	Hello    wire.Hello
	Receiver wire.Tag // of a control frame
}

var _ gopacket.DecodingLayer = (*Frame)(nil)

// LayerType returns [Type].
func (*Frame) LayerType() gopacket.LayerType { return Type }

// CanDecode returns [Type].
func (*Frame) CanDecode() gopacket.LayerClass { return Type }

// NextLayerType says that no layer follows.
func (*Frame) NextLayerType() gopacket.LayerType { return gopacket.LayerTypeZero }

// DecodeFromBytes reads a frame, and goes on referring to data.
func (f *Frame) DecodeFromBytes(data []byte, feedback gopacket.DecodeFeedback) error {
	*f = Frame{}
	body, err := f.Parse(data)
	if errors.Is(err, wire.ErrTruncated) {
		feedback.SetTruncated()
	}
	if err != nil {
		return err
	}
	visible := len(body)
	switch f.Kind {
	case wire.KindData:
		f.Data, visible = wire.ParseData(body), wire.DataHeaderSize
	case wire.KindDatagram:
		visible, err = f.Datagram.Parse(body)
	case wire.KindControl:
		f.Receiver, visible = wire.Receiver(body), len(body)-wire.TagSize
	case wire.KindHello:
		visible, err = len(body)-wire.TagSize, f.Hello.Parse(body)
	case wire.KindProbe, wire.KindEcho:
	}
	if err != nil {
		return fmt.Errorf("%v from %v: %w", f.Kind, f.Source, err)
	}
	f.Contents, f.Payload = body[:visible], body[visible:]
	return nil
}

func decode(data []byte, packet gopacket.PacketBuilder) error {
	f := &Frame{}
	if err := f.DecodeFromBytes(data, packet); err != nil {
		return err
	}
	packet.AddLayer(f)
	return nil
}

// Sealed reports whether the frame has a tag. Probes and echoes do not.
func (f *Frame) Sealed() bool { return f.Kind != wire.KindProbe && f.Kind != wire.KindEcho }

// Records yields a control frame's records, each valid until the next. An error
// is the last item.
func (f *Frame) Records() iter.Seq2[wire.Record, error] {
	if f.Kind != wire.KindControl {
		return func(func(wire.Record, error) bool) {}
	}
	return new(wire.RecordReader).Records(f.body())
}

// body returns a copy of the whole frame.
func (f *Frame) body() []byte { return slices.Concat(f.Contents, f.Payload) }
