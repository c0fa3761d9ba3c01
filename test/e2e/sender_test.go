package e2e

import (
	"context"
	"encoding/binary"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
)

// fill sends to a receiver that consumes nothing until the stream is held up,
// and returns the last id.
func (r *rig) fill(sender *midplane.Sender, size sizing) (last uint64) {
	r.Helper()
	r.ok(size.send(r.ctx, sender, 1, 1))
	last = 1
	r.until("the stream is full", func() bool {
		before := last
		err := sender.TrySend(size.payload(last + 1))
		for ; err == nil; err = sender.TrySend(size.payload(last + 1)) {
			if last++; last*uint64(size(1)) > 256<<20 {
				r.Fatal("nothing bounds what a stream holds")
			}
		}
		r.fails(err, midplane.ErrWouldBlock)
		stream := sender.Stream()
		return last == before && stream.Blocked != "" && stream.Members[0].Received > 0
	})
	return last
}

func TestMessagesOfEverySize(t *testing.T) {
	sizes := []int{0, 1, 0}
	for _, edge := range []int{1452, 2 * 1452, midplane.MaxClaim, 1 << 16} {
		for size := edge - 8; size <= edge+2; size++ {
			sizes = append(sizes, size)
		}
	}
	sizes = append(sizes, midplane.MaxMessage, 0)
	onEveryBackend(t, func(r *rig) {
		conn, svc := r.connection()
		r.fails(conn.Send(r.ctx, payloadOf(0, midplane.MaxMessage+1)), midplane.ErrTooLarge, "16777217", "16777216")
		r.transferSized(func(id uint64) int { return sizes[id-1] }, conn, 1, uint64(len(sizes)), svc)
	})
}

func TestAMessageSaysWhereItCameFrom(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		active, standby, card := r.pairAndCard()
		svc := r.listen(card)
		r.send(r.connect(active, "1.2"), 1, 1)
		first := r.next(svc, 1)
		r.send(r.connect(standby, "1.2"), 1, 1)
		second := r.next(svc, 1)
		if first.From != active.Addr() || first.Role != midplane.Active || first.Term != r.status(active).Term || first.NewSender || first.Datagram {
			r.Errorf("from the active: %+v", first)
		}
		if second.From != standby.Addr() || second.Role != midplane.Standby || second.Stream == first.Stream || second.NewSender {
			r.Errorf("from the standby: %+v", second)
		}
	})
}

func TestTrySendRefusesWhatWouldWait(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		conn, svc := r.connection(midplane.WithQueueSize(64 << 10))
		r.fails(conn.TrySend(payloadOf(0, 64<<10)), midplane.ErrTooLarge)
		size := fixedSize(20_000)
		sent := r.fill(conn, size)
		r.ok(size.consume(r.ctx, svc, 1, sent))
		r.transferSized(size, conn, sent+1, sent+10, svc)
	})
}

func TestClaimWritesInPlace(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		conn, svc := r.connection(midplane.WithQueueSize(64 << 10))
		_, err := conn.Claim(r.ctx, midplane.MaxClaim+1)
		r.fails(err, midplane.ErrTooLarge)
		_, err = conn.Claim(r.ctx, -1)
		r.fails(err, nil, "-1")
		r.fails(conn.Commit(0), nil, "without Claim")

		_, err = conn.Claim(r.ctx, 10)
		r.ok(err)
		r.fails(conn.TrySend(nil), midplane.ErrWouldBlock)
		r.fails(conn.Send(r.briefly(), nil), context.DeadlineExceeded)
		r.ok(conn.Flush(r.ctx))
		conn.Abort()
		_, err = conn.Claim(r.ctx, 10)
		r.ok(err)
		r.fails(conn.Commit(11), nil, "11")

		const enoughToWrap = 300
		size := sizing(func(id uint64) int { return int(id * 7 % 2000) })
		r.spawn(func() error { return size.consume(r.ctx, svc, 1, enoughToWrap) })
		for id := uint64(1); id <= enoughToWrap; id++ {
			room, err := conn.Claim(r.ctx, 2000)
			r.ok(err)
			r.ok(conn.Commit(copy(room, size.payload(id))))
		}
		r.join()
	})
}

func TestAPriorityKeepsItsPlaceInTheStream(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		conn, svc := r.connection()
		r.fails(conn.SendPriority(r.ctx, nil, midplane.Urgent+1), nil, "priority")
		for id := uint64(1); id <= 60; id++ {
			r.ok(conn.SendPriority(r.ctx, mixedSizes.payload(id), midplane.Priority(id%4)))
		}
		for id := uint64(1); id <= 60; id++ {
			if m := r.next(svc, id); m.Priority < midplane.Priority(id%4) {
				r.Fatalf("message %d came with priority %d", id, m.Priority)
			}
		}
	})
}

func TestAnUrgentStreamPassesBulk(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		r.subscribe(b)
		r.fill(r.group(a, addrs("1.2.1"), midplane.WithStallTime(midplane.Forever)).Sender, fixedSize(8000))
		r.send(r.connect(a, "1.2", midplane.WithPriority(midplane.Urgent)), 1, 1)
		if m := r.next(r.listen(b), 1); m.Priority != midplane.Urgent {
			r.Errorf("the message came with priority %d", m.Priority)
		}
	})
}

func TestACancelledSendLeavesNoPartBehind(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		conn, svc := r.connection()
		size, sent := fixedSize(4<<20), uint64(0)
		err := conn.Send(r.briefly(), size.payload(1))
		for ; err == nil; err = conn.Send(r.briefly(), size.payload(sent+1)) {
			sent++
		}
		r.fails(err, context.DeadlineExceeded)
		r.spawn(func() error { return size.send(r.ctx, conn, sent+1, sent+1) })
		r.ok(size.consume(r.ctx, svc, 1, sent+1))
		r.join()
		sent++

		// Where a cancellation falls is left to chance, and either outcome must be whole.
		for delay := range 10 {
			ctx, cancel := context.WithTimeout(r.ctx, time.Duration(delay)*100*time.Microsecond)
			err := conn.Send(ctx, payloadOf(sent+1, 1<<20))
			if cancel(); err == nil {
				sent++
				r.ok(fixedSize(1<<20).consume(r.ctx, svc, sent, sent))
			} else {
				r.fails(err, context.DeadlineExceeded)
			}
			r.ok(conn.Flush(r.ctx))
			sent++
			r.transfer(conn, sent, sent, svc)
		}
	})
}

func TestConcurrentSendersKeepTheirOwnOrder(t *testing.T) {
	const senders, each = 4, 500
	onEveryBackend(t, func(r *rig) {
		conn, svc := r.connection(midplane.WithQueueSize(64 << 10))
		body := func(n uint64) []byte { return payloadOf(n, mixedSizes(n*4)) }
		for who := range byte(senders) {
			r.spawn(func() (err error) {
				for n := uint64(0); n < each && err == nil; n++ {
					err = conn.Send(r.ctx, append(binary.BigEndian.AppendUint64([]byte{who}, n), body(n)...))
				}
				return errors.Join(err, conn.Flush(r.ctx))
			})
		}
		var counts [senders]uint64
		for id := uint64(1); id <= senders*each; id++ {
			m, err := nextOf(r.ctx, svc)
			r.ok(err)
			who, n := m.Data[0], binary.BigEndian.Uint64(m.Data[1:])
			if m.ID != id || n != counts[who] || string(m.Data[9:]) != string(body(n)) {
				r.Fatalf("message %d is number %d of sender %d, after %v", m.ID, n, who, counts)
			}
			counts[who]++
		}
		r.join()
	})
}

func TestMessagesWaitForAListener(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		conn := r.connect(r.node("1.1.1"), "1.2", midplane.WithHoldTime(midplane.Forever))
		r.send(conn, 1, 100)
		_ = r.names(conn.Flush(r.briefly()), context.DeadlineExceeded, midplane.Shortfall{Addr: addr("1.2.1"), First: 1, Last: 100})
		r.consume(r.listen(r.node("1.2.1")), 1, 100)
		r.ok(conn.Flush(r.ctx))
	})
}

func TestTheHoldTimeEndsInAReportedLoss(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		conn := r.connect(a, "1.2", midplane.WithHoldTime(500*time.Millisecond))
		r.send(conn, 1, 1)
		expired := midplane.Shortfall{Addr: addr("1.2.1"), First: 1, Last: 1, Lost: true}
		_ = r.names(conn.Flush(r.ctx), midplane.ErrLost, expired)

		svc := r.listen(b)
		r.send(conn, 2, 5)
		r.gap(svc, 1, 1)
		r.consume(svc, 2, 5)
		r.forgive(conn, expired)
		r.ok(conn.Close())
	})
}

func TestCloseReportsWhatWasNotConsumed(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		conn, svc := r.connection(midplane.WithStallTime(time.Millisecond))
		r.transfer(conn, 1, 3, svc)
		r.send(conn, 4, 6)
		_ = r.names(conn.Close(), midplane.ErrLost, midplane.Shortfall{Addr: addr("1.2.1"), First: 4, Last: 6})
		r.ok(conn.Close())
		r.fails(conn.Flush(r.ctx), midplane.ErrLost)
		r.consume(svc, 4, 6) // which have gone on all the same
		r.fails(conn.Send(r.ctx, nil), midplane.ErrClosed)
		r.fails(conn.TrySend(nil), midplane.ErrClosed)
		_, err := conn.Claim(r.ctx, 1)
		r.fails(err, midplane.ErrClosed)
	})
}

func TestCloseEndsASendThatWaits(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		node := r.node("1.1.1")
		for _, sender := range []*midplane.Sender{r.group(node, addrs("1.2.1")).Sender, r.connect(node, "1.2")} {
			result := make(chan error, 1)
			go func() { result <- fixedSize(1000).send(r.ctx, sender, 1, 1<<20) }()
			r.until("the send waits", func() bool { return sender.Stream().Blocked != "" })
			if err := sender.Close(); err != nil {
				r.fails(err, midplane.ErrLost)
			}
			r.fails(<-result, midplane.ErrClosed)
		}
	})
}

func TestSendingToOneself(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		node := r.node("1.1.1")
		svc := r.listen(node)
		r.transfer(r.connect(node, "1.1"), 1, 1000, svc)
		r.transfer(r.connect(node, "1.1.1"), 1, 1000, svc)
		r.transfer(r.group(node, addrs("1.1")).Sender, 1, 1000, r.subscribe(node))
	})
}

// datagram sends until one arrives, and returns it.
func (r *rig) datagram(sender *midplane.Sender, receiver *midplane.Receiver, data []byte) (m midplane.Message) {
	r.Helper()
	r.until("a datagram arrives", func() bool {
		r.ok(errors.Join(sender.Send(r.ctx, data), sender.Flush(r.ctx)))
		var err error
		m, err = nextOf(r.briefly(), receiver)
		return err == nil && string(m.Data) == string(data)
	})
	return m
}

func TestDatagramsFollowTheRoleThatTheyName(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		active, standby, card := r.pairAndCard()
		one, two := r.listen(active), r.listen(standby)
		toActive, err := card.Datagrams(addr("1.1"), "alarms")
		r.ok(err)
		toStandby, err := card.Datagrams(addr("1.1.standby"), "alarms")
		r.ok(err)
		r.fails(toActive.Send(r.ctx, payloadOf(0, 1500)), midplane.ErrTooLarge)
		if m := r.datagram(toActive, one, payloadOf(0, 1400)); !m.Datagram || m.Stream != 0 || m.From != card.Addr() {
			r.Errorf("got %+v", m)
		}
		r.datagram(toStandby, two, nil)
		r.ok(active.Switchover(r.ctx))
		r.datagram(toActive, two, []byte("to the new active"))
		r.datagram(toStandby, one, []byte("to the new standby"))
	})
}

func TestBadHandlesAreRefusedWithTheReason(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		node := r.node("1.1.1")
		for phrase, option := range map[string]midplane.Option{
			"power of two": midplane.WithQueueSize(100_000),
			"priority":     midplane.WithPriority(9),
			"positive":     midplane.WithHoldTime(0),
		} {
			_, err := node.Connect(addr("1.2"), "alarms", option)
			r.fails(err, nil, phrase)
		}
		_, err := node.Connect(0, "alarms")
		r.fails(err, nil, "no address")
		_, err = node.NewGroup("fib", addrs("1.2.standby"))
		r.fails(err, nil, "cannot be a member")
		_, err = node.NewGroup("", nil)
		r.fails(err, nil, "name")
		_, err = node.Subscribe(strings.Repeat("x", midplane.MaxName+1))
		r.fails(err, nil, "name")
		r.listen(node)
		_, err = node.Listen("alarms")
		r.fails(err, midplane.ErrNameInUse)
	})
}
