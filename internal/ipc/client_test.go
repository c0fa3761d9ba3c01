package ipc

import (
	"context"
	"encoding/json"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/midplane-net/midplane/internal/control"
)

func TestAClientGivesUpADaemonOfAnotherVersion(t *testing.T) {
	d := startDaemon(t)
	address := &net.UnixAddr{Name: filepath.Join(filepath.Dir(d.socket), "upgraded")}
	l, err := net.ListenUnix("unix", address)
	must(t, err)
	serving, stop := context.WithCancel(t.Context())
	defer stop()
	served := make(chan error, 1)
	go func() { served <- d.Serve(serving, l) }()
	client := daemon{socket: address.Name}.dial(t)
	receiver, err := client.OpenReceiver(t.Context(), control.ReceiverSpec{Name: "alarms"})
	must(t, err)
	defer receiver.Close()
	stop()
	must(t, <-served)

	l, err = net.ListenUnix("unix", address)
	must(t, err)
	defer func() { must(t, l.Close()) }()
	conn, err := l.AcceptUnix()
	must(t, err)
	defer func() { must(t, conn.Close()) }()
	hello, err := json.Marshal(greeting{Version: version + 1, Addr: self})
	must(t, err)
	must(t, writeMessage(conn, reply{Result: hello}))

	ctx, cancel := context.WithTimeout(t.Context(), stuck)
	defer cancel()
	if err := receiver.Wait(ctx, func() bool { return false }); !strings.Contains(err.Error(), "build both from one release") {
		t.Errorf("the receiver's wait ended with: %v", err)
	}
}
