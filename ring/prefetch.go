//go:build amd64 || arm64

package ring

// prefetch hints that b will soon be written. Go has no intrinsic for it.
//
//go:noescape
func prefetch(b []byte)
