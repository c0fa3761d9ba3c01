// Package trace writes and reads captures, and shows their frames as text.
package trace

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"iter"
	"runtime"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"github.com/midplane-net/midplane/inspect"
)

// A Packet is a captured frame of any protocol.
type Packet struct {
	Time time.Time
	// Where is the interface and the direction, if they are known.
	Where string
	Link  layers.LinkType
	Data  []byte
}

// Places names each direction of each plane. A capture has an interface for
// each, so that every tool shows the direction.
type Places []string

// PlacesOf returns a node's places.
func PlacesOf(status inspect.Status) (places Places) {
	for _, plane := range status.Planes {
		places = append(places, plane.Interface+" in", plane.Interface+" out")
	}
	return places
}

func placeOf(frame inspect.Frame) int {
	if frame.Outgoing {
		return 2*frame.Plane + 1
	}
	return 2 * frame.Plane
}

// Packet returns a node's frame as a packet.
func (p Places) Packet(frame inspect.Frame) Packet {
	return Packet{Time: frame.Time, Where: p[placeOf(frame)], Link: layers.LinkTypeEthernet, Data: frame.Data}
}

// A Writer writes pcapng.
type Writer struct{ ng *pcapgo.NgWriter }

// NewWriter begins a capture of those places.
func NewWriter(w io.Writer, places Places) (*Writer, error) {
	iface := pcapgo.NgInterface{Name: places[0], LinkType: layers.LinkTypeEthernet, TimestampResolution: 9}
	section := pcapgo.NgSectionInfo{Hardware: runtime.GOARCH, OS: runtime.GOOS, Application: "midplanectl"}
	ng, err := pcapgo.NewNgWriterInterface(w, iface, pcapgo.NgWriterOptions{SectionInfo: section})
	for i := 1; i < len(places) && err == nil; i++ {
		iface.Name = places[i]
		_, err = ng.AddInterface(iface)
	}
	if err != nil {
		return nil, err
	}
	return &Writer{ng}, ng.Flush() // no frame may follow
}

// Write adds a frame and flushes it, so that the file is whole at any moment.
func (w *Writer) Write(frame inspect.Frame) error {
	info := gopacket.CaptureInfo{Timestamp: frame.Time, Length: len(frame.Data), CaptureLength: len(frame.Data), InterfaceIndex: placeOf(frame)}
	return errors.Join(w.ng.WritePacket(info, frame.Data), w.ng.Flush())
}

// Read yields the packets of a pcap or a pcapng file. An error is the last item.
func Read(r io.Reader) iter.Seq2[Packet, error] {
	return func(yield func(Packet, error) bool) {
		next, err := contain(func() (func() (Packet, error), error) { return open(bufio.NewReader(r)) })
		if err != nil {
			yield(Packet{}, fmt.Errorf("not a pcap or pcapng file: %w", err))
			return
		}
		for number := 1; ; number++ {
			packet, err := contain(next)
			switch {
			case errors.Is(err, io.EOF):
			case err != nil:
				yield(packet, fmt.Errorf("the file is damaged or cut short at packet %d: %w", number, err))
			case yield(packet, nil):
				continue
			}
			return
		}
	}
}

func open(r *bufio.Reader) (next func() (Packet, error), err error) {
	if magic, _ := r.Peek(len(sectionMagic)); string(magic) != sectionMagic {
		classic, err := pcapgo.NewReader(r)
		if err != nil {
			return nil, err
		}
		classic.SetSnaplen(maxPacket) // or it would allocate whatever the file says
		return func() (Packet, error) {
			data, info, err := classic.ReadPacketData()
			return Packet{Time: info.Timestamp, Link: classic.LinkType(), Data: data}, err
		}, nil
	}
	ng, err := pcapgo.NewNgReader(&blockReader{file: r}, pcapgo.NgReaderOptions{WantMixedLinkType: true})
	return func() (Packet, error) {
		data, info, err := ng.ReadPacketData()
		if err != nil {
			return Packet{}, err
		}
		iface, err := ng.Interface(info.InterfaceIndex)
		return Packet{Time: info.Timestamp, Where: iface.Name, Link: iface.LinkType, Data: data}, err
	}, err
}

// contain turns a panic into an error. pcapgo trusts the lengths in a file.
func contain[T any](read func() (T, error)) (value T, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	return read()
}
