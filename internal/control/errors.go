package control

import "errors"

// Errors that reach applications. Package midplane documents them.
var (
	ErrClosed       = errors.New("midplane: closed")
	ErrLost         = errors.New("midplane: messages lost")
	ErrNotActive    = errors.New("midplane: this processor is no longer active")
	ErrAddressInUse = errors.New("midplane: address already in use on the chassis")
	ErrNameInUse    = errors.New("midplane: service already has a listener")
	ErrLimit        = errors.New("midplane: limit reached")
	ErrTooLarge     = errors.New("midplane: message too large")
	ErrWouldBlock   = errors.New("midplane: cannot send without waiting")
	ErrSwitchover   = errors.New("midplane: switchover failed")
	ErrCorrupt      = errors.New("midplane: the send queue was overwritten")

	ErrPermission      = errors.New("midplane: permission denied")
	ErrDaemonRestarted = errors.New("midplane: the card's daemon stopped or restarted")
	ErrEvicted         = errors.New("midplane: the daemon disconnected this process")
)
