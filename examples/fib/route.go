package main

import (
	"net/netip"

	"github.com/midplane-net/midplane/table"
)

// A route says where a prefix's packets go, in terms that hold on every card.
type route struct {
	Type uint8 `json:"type"`           // unicast, blackhole and so on, as the kernel numbers them
	Hops []hop `json:"hops,omitempty"` // sorted, so that equal routes encode alike
}

type hop struct {
	Via    netip.Addr `json:"via,omitzero"`
	Port   string     `json:"port"`            // a name, since indexes differ between cards
	Extra  uint8      `json:"extra,omitzero"`  // its weight beyond 1
	Onlink bool       `json:"onlink,omitzero"` // no subnet of the port need hold Via
	Encap  bool       `json:"encap,omitzero"`  // it has labels or a tunnel, which cards refuse
}

type entry = table.Entry[netip.Prefix, route]

// Keys and values are text, for whoever dumps the table.
var schema = table.Schema[netip.Prefix, route]{
	Key: table.Codec[netip.Prefix]{
		Encode: netip.Prefix.MarshalText,
		Decode: func(text []byte) (netip.Prefix, error) { return netip.ParsePrefix(string(text)) },
	},
	Value: table.JSON[route](),
}
