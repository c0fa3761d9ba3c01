package netconn

import (
	"io"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/midplanetest"
)

func TestASwitchoverEndsOnlyTheConnectionsToARole(t *testing.T) {
	either(t, func(r *rig, open func(string) *midplane.Node) {
		active, standby, from := open("1.1.1"), open("1.1.2"), open("1.2.1")
		first, second := r.listen(active), r.listen(standby)
		toActive, atActive := r.pair(from, "1.1", first)
		toStandby, atStandby := r.pair(from, "1.1.standby", second)
		toProcessor, atProcessor := r.pair(from, "1.1.1", first)
		fromActive, atCard := r.pair(active, "1.2", r.listen(from))

		tail := noise(window / 4)
		r.write(toActive, []byte("a request that is not for a standby"))
		r.SetFaults(midplanetest.Faults{Delay: 5 * time.Millisecond}) // so that the tail is on its way
		r.write(atActive, tail)
		r.ok(active.Switchover(r.ctx))

		r.fails(r.rest(toActive, tail), syscall.ECONNRESET, "left its role")
		r.fails(r.rest(toStandby, nil), syscall.ECONNRESET, "")
		for _, c := range []*Conn{atActive, atStandby} {
			<-c.life.Done()
			_, err := c.Write([]byte("late"))
			r.fails(err, nil, "")
		}
		r.talk(toProcessor, atProcessor)
		r.talk(fromActive, atCard)
		r.talk(r.pair(from, "1.1", second))
	})
}

func TestATakeoverEndsTheConnectionsToBothRoles(t *testing.T) {
	r := newRig(t)
	r.config.ExternalArbiter = true
	active, standby, from := r.node("1.1.1"), r.node("1.1.2"), r.daemon("1.2.1").client
	r.ok(active.SetRole(midplane.Active))
	toActive, _ := r.pair(from, "1.1", r.listen(active))
	toStandby, _ := r.pair(from, "1.1.standby", r.listen(standby))
	r.Crash(active.Addr())
	r.ok(standby.SetRole(midplane.Active))
	r.fails(r.rest(toActive, nil), syscall.ECONNRESET, "its mate has taken over") // and not a broken link, much later
	r.fails(r.rest(toStandby, nil), syscall.ECONNRESET, "left its role")
}

func TestHTTPFollowsTheActive(t *testing.T) {
	r := newRig(t)
	r.config = midplane.Config{}
	first, second, from := r.node("1.1.1"), r.node("1.1.2"), r.node("1.2.1")
	for _, node := range []*midplane.Node{first, second} {
		server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, node.Addr().String())
		})}
		l := r.listen(node)
		go func() { _ = server.Serve(l) }() // it ends with the listener
		defer func() { _ = server.Close() }()
	}
	client := &http.Client{Transport: &http.Transport{DialContext: Dialer{Node: from, Service: service}.DialContext}}
	defer client.CloseIdleConnections()
	servedBy := func(want *midplane.Node) {
		t.Helper()
		for range 3 {
			request, err := http.NewRequestWithContext(r.ctx, http.MethodGet, "http://1.1/", nil)
			r.ok(err)
			response, err := client.Do(request)
			r.ok(err)
			body, err := io.ReadAll(response.Body)
			if r.ok(response.Body.Close()); string(body) != want.Addr().String() {
				t.Fatalf("got %q and %v, want an answer from %v", body, err, want.Addr())
			}
		}
	}
	servedBy(first)
	r.ok(first.Switchover(r.ctx))
	servedBy(second)
	r.Crash(second.Addr())
	servedBy(first)
}
