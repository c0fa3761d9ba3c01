package midplane

import (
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

// Looking at a card is no [Sender.Call]. A reply would wait for a role that is in doubt,
// or for the message memory that a stall has used up: just when there is most to see.
// Instead a question, and then its answer, has a connection of its own between the two
// processors, and goes as JSON in pieces that fit in any frame. A short piece is the last.
const (
	pieceSize = 480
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
			if err != nil || len(m.Data) >= pieceSize || json.Unmarshal(m.Data, &q, lossless) != nil {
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
	if err != nil {
		a = answer{From: n.addr, Failure: err.Error()}
	}
	if conn, err := n.sendInPieces(ctx, to, q.answerService(), a); err == nil {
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

// sendInPieces returns the connection that it has sent a value on.
func (n *Node) sendInPieces(ctx context.Context, to Addr, service string, value any) (*Sender, error) {
	text, err := json.Marshal(value, lossless)
	if err != nil {
		return nil, err
	}
	spec := control.NewSenderSpec(inspect.Connection, service)
	spec.Target, spec.Roleless, spec.Transient = to, true, true
	spec.QueueBytes, spec.Stall = control.MinQueue, time.Second
	conn, err := n.openSender(ctx, spec)
	if err != nil {
		return nil, err
	}
	for at := 0; at <= len(text); at += pieceSize {
		if err := conn.Send(ctx, text[at:min(at+pieceSize, len(text))]); err != nil {
			conn.closeLater()
			return nil, err
		}
	}
	return conn, nil
}
