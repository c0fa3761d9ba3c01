package lab

import (
	"fmt"
	"os"
)

// NamespacePath returns a path by which another process can enter the card's
// namespace. It is valid until the chassis closes.
func (c *Card) NamespacePath() string {
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), c.namespace.descriptor)
}
