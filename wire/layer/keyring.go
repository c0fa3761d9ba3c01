package layer

import (
	"errors"

	"github.com/midplane-net/midplane/wire"
)

// Why a frame cannot be opened, besides [wire.ErrForged].
var (
	ErrForeignKey = errors.New("sealed with another key")
	ErrNoHello    = errors.New("no hello from its sender under this key yet")
)

type sealName struct {
	source wire.Addr
	id     uint32
}

// A Keyring opens captured frames. A sender's seal derives from the chassis key
// and from its incarnation, which it announces in a hello every second or so.
type Keyring struct {
	derive func(wire.Incarnation) wire.Seals // holds the keys where no printer looks
	seals  map[sealName]*wire.Seal
}

// NewKeyring returns a keyring for the chassis keys.
func NewKeyring(keys ...wire.Key) *Keyring {
	derive := func(incarnation wire.Incarnation) wire.Seals { return wire.NewSeals(keys, incarnation) }
	return &Keyring{derive: derive, seals: map[sealName]*wire.Seal{}}
}

// Open authenticates a sealed frame, and returns a copy of its payload in the
// clear. Opening a hello teaches the keyring its sender's seals.
func (k *Keyring) Open(f *Frame) ([]byte, error) {
	if !f.Sealed() {
		return nil, wire.ErrMalformed
	}
	if seal := k.seals[sealName{f.Source, f.Seal}]; seal != nil {
		return seal.Open(f.body(), len(f.Contents))
	}
	if f.Kind != wire.KindHello {
		return nil, ErrNoHello
	}
	seals := k.derive(f.Hello.Incarnation)
	seal := seals.Find(f.Seal)
	if seal == nil {
		return nil, ErrForeignKey
	}
	payload, err := seal.Open(f.body(), len(f.Contents))
	if err == nil {
		for _, seal := range seals {
			k.seals[sealName{f.Source, seal.ID}] = seal
		}
	}
	return payload, err
}
