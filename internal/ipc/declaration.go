package ipc

import "sync"

// A declaration is a request that is made of each daemon in turn, until it is
// withdrawn. Since a daemon may pass it on to the next, one that is withdrawn
// between two daemons is made once more, to be taken back.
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
	if d.place, err = l.open(d.request, 0); d.withdrawn {
		d.takeBack()
		return nil
	}
	return err
}

func (d *declaration) withdraw() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.withdrawn = true
	d.takeBack()
}

func (d *declaration) takeBack() {
	if d.place == nil {
		return
	}
	if d.place.close(); d.place.ctx.Err() == nil {
		d.client.forget(d)
	}
	d.place = nil
}

func (d *declaration) lose(error) {}

// restore would rather try the next connection than go without.
func (d *declaration) restore(l *link) {
	if d.open(l) != nil {
		l.broke()
	}
}
