// Command grpc shows a line card's gRPC client following the active route processor
// through a switchover and a crash. It runs on a chassis in memory. On real cards, each
// node would come from midplane.Dial.
//
// It is a module of its own, so that midplane does not depend on gRPC.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/midplanetest"
	"github.com/midplane-net/midplane/netconn"
)

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	chassis := midplanetest.New()
	defer func() { _ = chassis.Close() }() // the crash loses messages
	open := func(address string) *midplane.Node {
		return must(chassis.Open(midplane.Config{Addr: midplane.MustParseAddr(address)}))
	}
	first, second, lineCard := open("1.1.1"), open("1.1.2"), open("1.2.1")

	for _, node := range []*midplane.Node{first, second} {
		server := grpc.NewServer()
		healthpb.RegisterHealthServer(server, health.NewServer())
		listener := must(netconn.Listen(ctx, node, "health"))
		go func() { _ = server.Serve(listener) }() // it ends with the node
		defer server.Stop()
	}

	conn := must(grpc.NewClient("passthrough:///1.1:health",
		grpc.WithContextDialer(netconn.Dialer{Node: lineCard}.Dial),
		grpc.WithTransportCredentials(insecure.NewCredentials()), // midplane seals every frame
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true))))
	defer func() { _ = conn.Close() }()
	client := healthpb.NewHealthClient(conn)

	watchThrough(ctx, client, "switchover", func() { check(first.Switchover(ctx)) })
	ask(ctx, client)
	watchThrough(ctx, client, "crash", func() { chassis.Crash(second.Addr()) })
	ask(ctx, client)
}

// ask makes a unary call.
func ask(ctx context.Context, client healthpb.HealthClient) {
	var from peer.Peer
	answer := must(client.Check(ctx, &healthpb.HealthCheckRequest{}, grpc.Peer(&from)))
	fmt.Printf("check: %v is %v\n", from.Addr, answer.GetStatus())
}

// watchThrough holds a stream open until an event takes the role from its server.
func watchThrough(ctx context.Context, client healthpb.HealthClient, event string, cause func()) {
	stream := must(client.Watch(ctx, &healthpb.HealthCheckRequest{}))
	answer := must(stream.Recv())
	from, _ := peer.FromContext(stream.Context())
	fmt.Printf("watch: %v is %v\n", from.Addr, answer.GetStatus())
	cause()
	_, err := stream.Recv()
	fmt.Printf("watch: %v after the %s\n", status.Code(err), event)
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
