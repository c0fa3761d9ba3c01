package soak

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
)

// A message begins with its sender's token and its id, if it has the room.
const headerSize = 16

var noise = func() []byte {
	noise := make([]byte, 4<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // it never fails
	return noise
}()

// size depends only on what a receiver knows even of an empty message.
func (f flow) size(id uint64) int {
	r := rand.New(rand.NewPCG(id, 0))
	switch {
	case !f.streamed():
		return headerSize + r.IntN(1000)
	case id%1000 == 100:
		return 1<<20 + r.IntN(2<<20)
	case id%100 == 50:
		return r.IntN(100_000)
	case id%10 == 5:
		return r.IntN(5000)
	case id%10 == 7:
		return int(id / 10 % headerSize)
	}
	return headerSize + r.IntN(200)
}

// A stream whose token has heavyBit set begins with a message of heavySize.
const (
	heavyBit  = 2
	heavySize = 3 << 20
)

func (f flow) message(token, id uint64) []byte {
	size := f.size(id)
	if id == 1 && token&heavyBit != 0 {
		size = heavySize
	}
	message := bytes.Clone(noise[id%(1<<20):][:size])
	if len(message) >= headerSize {
		binary.BigEndian.PutUint64(message, token)
		binary.BigEndian.PutUint64(message[8:], id)
	}
	return message
}

func header(message []byte) (token, id uint64) {
	if len(message) < headerSize {
		return 0, 0
	}
	return binary.BigEndian.Uint64(message), binary.BigEndian.Uint64(message[8:])
}
