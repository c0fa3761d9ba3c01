package midplane

import "errors"

// DefaultSocket is where the card's daemon listens unless it is told otherwise.
const DefaultSocket = "/run/midplane/midplane.sock"

// Dial returns the node of the card's daemon, which listens at socket.
func Dial(socket string) (*Node, error) { return nil, errors.ErrUnsupported }
