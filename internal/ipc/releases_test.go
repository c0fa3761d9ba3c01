package ipc

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"net"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
)

func TestAClientRefusesADaemonOfTheFirstRelease(t *testing.T) {
	address := &net.UnixAddr{Name: filepath.Join(filepath.Dir(startDaemon(t).socket), "old")}
	l, err := net.ListenUnix("unix", address)
	must(t, err)
	defer func() { must(t, l.Close()) }()
	dialled := make(chan error)
	go func() {
		_, err := Dial(address.Name)
		dialled <- err
	}()
	conn, err := l.AcceptUnix()
	must(t, err)
	defer func() { must(t, conn.Close()) }()
	must(t, writeMessage(conn, reply{Result: []byte(`{"Version":1,"Addr":"1.1.1","Poisons":false}`)}))
	if err := <-dialled; !errors.Is(err, errVersion) || !strings.Contains(err.Error(), "older than this program") {
		t.Errorf("Dial returned: %v", err)
	}
}

func TestAClientOfTheFirstReleaseCanSubscribe(t *testing.T) {
	d := startDaemon(t)
	conn := d.dialRaw(t)
	call := `{"ID":1,"Call":"open-receiver","Name":"Zmli","Group":true}`
	_, err := conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(call))), call...))
	must(t, err)
	must(t, readMessage(conn, maxReply, new(reply)))
	clients, err := d.Clients()
	must(t, err)
	if want := []inspect.Handle{{Name: "fib", Kind: inspect.Group}}; !reflect.DeepEqual(clients[0].Handles, want) {
		t.Errorf("the client has %+v", clients[0].Handles)
	}
}

// A field of the request with the same name would hide one.
func TestEveryFieldOfAReceiverSpecReachesTheDaemon(t *testing.T) {
	var fields map[string]any
	body, err := json.Marshal(request{})
	must(t, errors.Join(err, json.Unmarshal(body, &fields)))
	for field := range reflect.TypeFor[control.ReceiverSpec]().Fields() {
		if _, sent := fields[field.Name]; !sent && field.Name != "Name" {
			t.Errorf("a request has no %s", field.Name)
		}
	}
}
