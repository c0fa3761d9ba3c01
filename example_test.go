package midplane_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/midplanetest"
)

func orExit(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// exampleChassis opens nodes in memory. On real cards each comes from
// midplane.Open or midplane.Dial.
func exampleChassis(addresses ...string) (nodes []*midplane.Node, closeAll func()) {
	chassis := midplanetest.New()
	for _, address := range addresses {
		node, err := chassis.Open(midplane.Config{Addr: midplane.MustParseAddr(address)})
		orExit(err)
		nodes = append(nodes, node)
	}
	return nodes, func() { orExit(chassis.Close()) }
}

func ExampleNode_NewGroup() {
	ctx := context.Background()
	nodes, closeAll := exampleChassis("1.1.1", "1.2.1")
	defer closeAll()
	routeProcessor, lineCard := nodes[0], nodes[1]

	sub, err := lineCard.Subscribe("fib")
	orExit(err)
	fib, err := routeProcessor.NewGroup("fib", []midplane.Addr{lineCard.Addr()})
	orExit(err)
	for _, route := range []string{"192.0.2.0/24", "198.51.100.0/24"} {
		orExit(fib.Send(ctx, []byte(route)))
	}

	for msg, err := range sub.Messages(ctx) {
		if gap, ok := errors.AsType[*midplane.GapError](err); ok {
			log.Print(gap) // the one error after which messages go on
			continue
		}
		orExit(err)
		fmt.Printf("route %d from %v: %s\n", msg.ID, msg.From, msg.Data)
		if msg.ID == 2 {
			orExit(sub.Ack(msg)) // or leaving the loop leaves it unconsumed
			break
		}
	}
	fmt.Println("flush:", fib.Flush(ctx))
	// Output:
	// route 1 from 1.1.1: 192.0.2.0/24
	// route 2 from 1.1.1: 198.51.100.0/24
	// flush: <nil>
}

// A connection to a logical node follows its active through a switchover.
func ExampleNode_Connect() {
	ctx := context.Background()
	nodes, closeAll := exampleChassis("1.1.1", "1.1.2", "1.2.1")
	defer closeAll()
	mates, lineCard := nodes[:2], nodes[2]

	conn, err := lineCard.Connect(midplane.MustParseAddr("1.1"), "alarms")
	orExit(err)
	for i, alarm := range []string{"fan failed", "fan replaced"} {
		orExit(conn.Send(ctx, []byte(alarm)))
		svc, err := mates[i].Listen("alarms")
		orExit(err)
		for msg, err := range svc.Messages(ctx) {
			orExit(err)
			fmt.Printf("%v: %s\n", mates[i].Addr(), msg.Data)
			orExit(svc.Ack(msg))
			break
		}
		orExit(mates[i].Switchover(ctx))
	}
	// Output:
	// 1.1.1: fan failed
	// 1.1.2: fan replaced
}

// An application that finishes its work later acknowledges it then.
func ExampleReceiver_Receive() {
	ctx := context.Background()
	nodes, closeAll := exampleChassis("1.1.1")
	defer closeAll()
	svc, err := nodes[0].Listen("journal")
	orExit(err)
	conn, err := nodes[0].Connect(nodes[0].Addr(), "journal")
	orExit(err)
	for _, entry := range []string{"one", "two", "three"} {
		orExit(conn.Send(ctx, []byte(entry)))
	}

	batch := make([]midplane.Message, 64)
	for stored := 0; stored < 3; {
		n, err := svc.Receive(ctx, batch)
		if gap, ok := errors.AsType[*midplane.GapError](err); ok {
			log.Print(gap)
			continue
		}
		orExit(err)
		for _, msg := range batch[:n] {
			fmt.Printf("store %s\n", msg.Data)
		}
		orExit(svc.Ack(batch[n-1]))
		stored += n
	}
	// Output:
	// store one
	// store two
	// store three
}

func ExampleSender_Claim() {
	ctx := context.Background()
	nodes, closeAll := exampleChassis("1.1.1")
	defer closeAll()
	svc, err := nodes[0].Listen("sensors")
	orExit(err)
	conn, err := nodes[0].Connect(nodes[0].Addr(), "sensors")
	orExit(err)

	room, err := conn.Claim(ctx, 64)
	orExit(err)
	orExit(conn.Commit(len(fmt.Appendf(room[:0], "inlet %d C", 31))))

	for msg, err := range svc.Messages(ctx) {
		orExit(err)
		fmt.Printf("%s\n", msg.Data)
		orExit(svc.Ack(msg))
		break
	}
	// Output: inlet 31 C
}

// Flush names who may have missed what, until the application has dealt with it.
func ExampleSender_Forgive() {
	ctx := context.Background()
	nodes, closeAll := exampleChassis("1.1.1", "1.2.1")
	defer closeAll()
	sub, err := nodes[1].Subscribe("fib")
	orExit(err)
	fib, err := nodes[0].NewGroup("fib", []midplane.Addr{nodes[1].Addr()})
	orExit(err)
	orExit(fib.Send(ctx, []byte("192.0.2.0/24")))
	orExit(sub.Close())

	if lost, ok := errors.AsType[*midplane.DeliveryError](fib.Flush(ctx)); ok {
		for _, r := range lost.Receivers {
			fmt.Printf("%v needs messages %d to %d again\n", r.Addr, r.First, r.Last)
		}
		orExit(fib.Forgive(lost))
	}
	fmt.Println("flush:", fib.Flush(ctx))
	// Output:
	// 1.2.1 needs messages 1 to 1 again
	// flush: <nil>
}

func ExampleNode_WatchRole() {
	ctx := context.Background()
	nodes, closeAll := exampleChassis("1.1.1", "1.1.2")
	defer closeAll()

	for state, err := range nodes[1].WatchRole(ctx) {
		orExit(err)
		fmt.Println(state.Role)
		if state.Role == midplane.Active {
			break
		}
		orExit(nodes[0].Close())
	}
	// Output:
	// standby
	// active
}
