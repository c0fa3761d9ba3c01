package netconn_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/midplanetest"
	"github.com/midplane-net/midplane/netconn"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A line card asks whichever route processor is active, over HTTP.
func Example() {
	ctx := context.Background()
	chassis := midplanetest.New() // on real cards, each node comes from midplane.Dial
	defer func() { _ = chassis.Close() }()
	open := func(address string) *midplane.Node {
		return must(chassis.Open(midplane.Config{Addr: midplane.MustParseAddr(address)}))
	}
	first, second, lineCard := open("1.1.1"), open("1.1.2"), open("1.2.1")

	for _, node := range []*midplane.Node{first, second} {
		listener := must(netconn.Listen(ctx, node, "web"))
		go func() {
			_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				_, _ = fmt.Fprint(w, "hello from ", node.Addr())
			}))
		}()
	}

	dialer := netconn.Dialer{Node: lineCard, Service: "web"}
	client := &http.Client{Transport: &http.Transport{DialContext: dialer.DialContext}}
	ask := func() {
		response, err := client.Get("http://1.1/")
		check(err)
		defer func() { _ = response.Body.Close() }()
		fmt.Printf("%s\n", must(io.ReadAll(response.Body)))
	}
	ask()
	check(first.Switchover(ctx))
	ask()
	// Output:
	// hello from 1.1.1
	// hello from 1.1.2
}
