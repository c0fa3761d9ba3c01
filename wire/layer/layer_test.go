package layer_test

import (
	"errors"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/midplane-net/midplane/wire"
	"github.com/midplane-net/midplane/wire/layer"
)

func TestKeyringOpensAFrameOnceItHasTheHello(t *testing.T) {
	key, hello := wire.Key{1}, wire.Hello{Incarnation: wire.Incarnation{7}, MTU: 1500, MACs: []wire.MAC{{2}}}
	source, _ := wire.ParseAddr("1.2.1")
	decoded := func(kind wire.Kind, put func(body []byte) int, payload string) *layer.Frame {
		frame := make([]byte, 200)
		wire.Ethernet{EtherType: wire.DefaultEtherType}.Put(frame, wire.ChassisMAC, hello.MACs[0])
		body := frame[14:]
		wire.NewSeal(key, hello.Incarnation).Close(body, wire.Header{Kind: kind, Source: source}, put(body), []byte(payload))
		packet := gopacket.NewPacket(frame, layers.LinkTypeEthernet, gopacket.Default)
		f, ok := packet.Layer(layer.Type).(*layer.Frame)
		if !ok {
			t.Fatalf("no midplane layer in %v", packet)
		}
		return f
	}
	announcement := decoded(wire.KindHello, hello.Put, "")
	datagram := decoded(wire.KindDatagram, (&wire.Datagram{Service: "alarms"}).Put, "secret")
	if datagram.Source != source || datagram.Datagram.Service != "alarms" {
		t.Errorf("decoded %+v", datagram)
	}

	if _, err := layer.NewKeyring(wire.Key{2}).Open(announcement); !errors.Is(err, layer.ErrForeignKey) {
		t.Errorf("with another key: %v", err)
	}
	keyring := layer.NewKeyring(wire.Key{2}, key)
	if _, err := keyring.Open(datagram); !errors.Is(err, layer.ErrNoHello) {
		t.Errorf("before the hello: %v", err)
	}
	if _, err := keyring.Open(announcement); err != nil {
		t.Fatal(err)
	}
	for range 2 { // opening leaves the frame as it was
		if payload, err := keyring.Open(datagram); err != nil || string(payload) != "secret" {
			t.Errorf("got %q, %v", payload, err)
		}
	}
}
