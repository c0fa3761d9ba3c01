package wire

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/binary"
)

// A Key is the secret that all processors of a chassis share.
type Key [32]byte

// InsecureKey is the well-known key. Frames sealed with it are authenticated
// like any others, which catches damage, but their payloads stay readable.
var InsecureKey = Key([]byte("midplane: this key is no secret."))

// A Fingerprint tells keys apart, and reveals nothing of them.
type Fingerprint uint32

// Fingerprints returns those of keys.
func Fingerprints(keys []Key) (all []Fingerprint) {
	for _, key := range keys {
		all = append(all, Fingerprint(binary.BigEndian.Uint32(must(hkdf.Key(sha256.New, key[:], nil, "midplane fingerprint 1", 4)))))
	}
	return all
}

// An Incarnation is drawn at random each time that a processor starts.
type Incarnation [16]byte

// A Tag is short for an incarnation. Frames that carry their receiver's tag
// mean nothing to any other processor, or to the same one after a restart.
type Tag uint64

// Tag returns the incarnation's tag.
func (i Incarnation) Tag() Tag { return Tag(binary.BigEndian.Uint64(i[:])) }

// Token returns what a liveness probe calls the incarnation. It is never zero.
func (i Incarnation) Token() uint32 { return uint32(i.Tag()) | 1 }

// A Seal authenticates and encrypts the frames of one incarnation under one
// chassis key, with AES-128-GCM.
type Seal struct {
	// ID goes in each header. It tells the receiver which seal to open with,
	// and a foreign key from a damaged frame.
	ID       uint32
	aead     cipher.AEAD
	readable bool
}

// NewSeal derives an incarnation's seal with HKDF-SHA256.
func NewSeal(key Key, incarnation Incarnation) *Seal {
	material := must(hkdf.Key(sha256.New, key[:], incarnation[:], "midplane seal 1", 20))
	return &Seal{
		ID:       binary.BigEndian.Uint32(material[16:]),
		aead:     must(cipher.NewGCM(must(aes.NewCipher(material[:16])))),
		readable: key == InsecureKey,
	}
}

// must is for calls that cannot fail, as on sizes that are constant.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Close completes the frame in body, and returns its length. It writes h, with
// its Length and Seal filled in; authenticates the first visible bytes, which
// the caller has written behind the header's place; and encrypts payload to
// follow them. The payload is either elsewhere or exactly in its place.
func (s *Seal) Close(body []byte, h Header, visible int, payload []byte) int {
	length := visible + len(payload) + TagSize
	h.Length, h.Seal = uint16(length), s.ID
	h.Put(body)
	if s.readable {
		visible += copy(body[visible:], payload)
		payload = nil
	}
	s.aead.Seal(body[visible:visible:length], nonce(body), payload, body[:visible])
	return length
}

// Open authenticates body, and decrypts in place what follows its first
// visible bytes. After a failure the frame's content is undefined.
func (s *Seal) Open(body []byte, visible int) (payload []byte, err error) {
	payload = body[visible : len(body)-TagSize]
	if s.readable {
		visible += len(payload)
	}
	if _, err := s.aead.Open(body[visible:visible], nonce(body), body[visible:], body[:visible]); err != nil {
		return nil, ErrForged
	}
	return payload, nil
}

// An Imprint tells whether a frame that is sealed again is the one that it was.
type Imprint struct {
	seal *Seal
	tag  [TagSize]byte
}

// Imprint returns that of a frame which s has sealed, and which ends with body.
func (s *Seal) Imprint(body []byte) Imprint {
	return Imprint{s, [TagSize]byte(body[len(body)-TagSize:])}
}

// Reseal is Close for a data frame that was sealed before, by s or under an earlier
// key. The same bytes under the same nonce make the same frame, which reveals no more
// than any retransmission does. Other bytes must never leave: for those it returns zero.
//
// It works in scratch, since a NIC may read body at any time.
func (s *Seal) Reseal(body, scratch []byte, original Imprint, h Header, d *Data, payload []byte) int {
	d.Put(scratch)
	frame := scratch[:original.seal.Close(scratch, h, DataHeaderSize, payload)]
	if original.seal.Imprint(frame) != original {
		return 0
	}
	if s.ID != original.seal.ID { // from the bytes just checked, since an application may yet write to its own
		s.Close(scratch, h, DataHeaderSize, must(original.seal.Open(frame, DataHeaderSize)))
	}
	return copy(body, frame)
}

func nonce(body []byte) []byte { return body[12:HeaderSize] }

// Seals are one incarnation's seals under each key that is accepted.
type Seals []*Seal

// NewSeals derives an incarnation's seal under each of the keys.
func NewSeals(keys []Key, incarnation Incarnation) Seals {
	seals := make(Seals, len(keys))
	for i, key := range keys {
		seals[i] = NewSeal(key, incarnation)
	}
	return seals
}

// Find returns the seal with that ID, or nil.
func (seals Seals) Find(id uint32) *Seal {
	for _, s := range seals {
		if s.ID == id {
			return s
		}
	}
	return nil
}
