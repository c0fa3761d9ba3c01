module github.com/midplane-net/midplane/examples/grpc

go 1.27.0

require (
	github.com/midplane-net/midplane v0.0.0
	google.golang.org/grpc v1.86.0
)

require (
	github.com/cilium/ebpf v0.22.0 // indirect
	golang.org/x/net v0.65.0 // indirect
	golang.org/x/sys v0.51.0 // indirect
	golang.org/x/text v0.45.0 // indirect
	google.golang.org/genproto/googleapis/rpc v0.0.0-20260921155816-b14227669459 // indirect
	google.golang.org/protobuf v1.36.12 // indirect
)

replace github.com/midplane-net/midplane => ../..
