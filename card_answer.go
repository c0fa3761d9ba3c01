package midplane

import (
	"cmp"
	"context"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
)

// Looking at a card is no [Sender.Call]: a reply would wait for a role that is in doubt,
// and could not be told from an application's. Instead a question, and then its answer,
// is one message of JSON on a connection of its own between the two processors.
const (
	// maxAnswers are under way at once. Further questions wait in their streams.
	maxAnswers = 16
	// eventWait is the longest that a follower holds one of those places.
	eventWait = time.Second
)

type topic string

const (
	aboutStatus  topic = "status"
	aboutPeers   topic = "peers"
	aboutStreams topic = "streams"
	aboutClients topic = "clients"
	aboutEvents  topic = "events"
)

type question struct {
	Token uint64
	About topic
	After eventBookmark
	Wait  bool // for an event
}

func (q *question) answerService() string {
	return fmt.Sprintf("%s/%016x", control.InspectService, q.Token)
}

// An eventBookmark is a place among the events of one life of a node.
type eventBookmark struct{ Life, Seq uint64 }

type answer struct {
	From     Addr
	Failure  string
	Status   inspect.Status `json:",omitzero"`
	Peers    []inspect.Peer
	Streams  []inspect.Stream
	Clients  []inspect.Client
	Events   []inspect.Event
	Bookmark eventBookmark
	away     bool // a follower has made it up
}

// lossless quotes every string as in Go, since a name need not be UTF-8.
var lossless = json.JoinOptions(
	jsonv1.FormatDurationAsNano(true),
	json.WithMarshalers(json.MarshalToFunc(func(enc *jsontext.Encoder, s string) error {
		return enc.WriteToken(jsontext.String(strconv.Quote(s)))
	})),
	json.WithUnmarshalers(json.UnmarshalFromFunc(func(dec *jsontext.Decoder, s *string) error {
		token, err := dec.ReadToken()
		if err == nil {
			*s, err = strconv.Unquote(token.String())
		}
		return err
	})),
)

// answerCards has the node answer questions until it closes.
func (n *Node) answerCards() error {
	questions, err := n.Listen(control.InspectService)
	if err != nil {
		return err
	}
	life, places := rand.Uint64(), make(chan struct{}, maxAnswers)
	n.spawn(func() {
		for m, err := range questions.Messages(n.life) {
			var q question
			if err != nil || json.Unmarshal(m.Data, &q, lossless) != nil {
				continue
			}
			if q.After.Life != life {
				q.After = eventBookmark{Life: life}
			}
			_ = questions.Ack(m) // now, since a switchover waits for a message in hand
			select {
			case places <- struct{}{}:
				n.spawn(func() { n.reply(m.From, q); <-places })
			case <-n.life.Done():
			}
		}
	})
	return nil
}

// reply leaves it to whoever has asked to notice that no answer comes.
func (n *Node) reply(to Addr, q question) {
	ctx, cancel := context.WithTimeout(n.life, cardPatience)
	defer cancel()
	a, err := n.answer(ctx, q)
	var text []byte
	if err == nil {
		text, err = json.Marshal(a, lossless)
	}
	if err = cmp.Or(err, tooLarge(len(text), MaxMessage)); err != nil {
		text, _ = json.Marshal(answer{From: n.addr, Failure: err.Error()}, lossless) // which has nothing that could fail
	}
	if conn, err := n.sendAlone(ctx, to, q.answerService(), text); err == nil {
		_ = conn.Close()
	}
}

func (n *Node) answer(ctx context.Context, q question) (a answer, err error) {
	switch a.From = n.addr; q.About {
	case aboutStatus:
		a.Status, err = n.Status()
	case aboutPeers:
		a.Peers, err = n.Peers()
	case aboutStreams:
		a.Streams, err = n.Streams()
	case aboutClients:
		a.Clients, err = n.Clients()
	case aboutEvents:
		ctx, cancel := context.WithTimeout(ctx, eventWait)
		defer cancel()
		if a.Events, err = n.backend.Events(ctx, q.After.Seq, q.Wait); errors.Is(err, context.DeadlineExceeded) {
			err = nil
		}
		if a.Bookmark = q.After; len(a.Events) > 0 {
			a.Bookmark.Seq = a.Events[len(a.Events)-1].Seq
		}
	default:
		err = fmt.Errorf("release %s cannot tell of %q", control.Release, q.About)
	}
	return a, err
}

// sendAlone returns the connection that it has opened for a message.
func (n *Node) sendAlone(ctx context.Context, to Addr, service string, message []byte) (*Sender, error) {
	spec := control.NewSenderSpec(inspect.Connection, service)
	spec.Target, spec.Roleless, spec.Transient = to, true, true
	spec.QueueBytes, spec.Stall = control.MinQueue, time.Second
	conn, err := n.openSender(ctx, spec)
	if err != nil {
		return nil, err
	}
	if err := conn.Send(ctx, message); err != nil {
		conn.closeLater()
		return nil, err
	}
	return conn, nil
}
