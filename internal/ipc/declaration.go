package ipc

import "sync"

// A declaration is a request that is made of each daemon in turn, until it is
// withdrawn.
type declaration struct {
	client  *Client
	request request

	mu        sync.Mutex
	place     *place
	withdrawn bool
}

func (c *Client) declare(r request) (withdraw func(), err error) {
	d := &declaration{client: c, request: r}
	if err = c.enrol(d, d.open); err != nil {
		d.withdraw()
	}
	return d.withdraw, err
}

func (d *declaration) open(l *link) (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.withdrawn {
		d.place, err = l.open(d.request, 0)
	}
	return err
}

func (d *declaration) withdraw() {
	d.client.forget(d)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.place != nil {
		d.place.close()
	}
	d.place, d.withdrawn = nil, true
}

func (d *declaration) lose(error) {}

// restore would rather try the next connection than go without.
func (d *declaration) restore(l *link) {
	if d.open(l) != nil {
		l.broke()
	}
}
