// Package midplane is messaging for the control plane of a chassis: reliable,
// ordered multicast, and connections to active/standby pairs that lose nothing
// across a switchover, on raw Ethernet.
//
// Each processor has an address such as 1.2.1. Its mate is 1.2.2, and together
// they are the logical node 1.2, of which one is active and the other standby.
//
// To keep keys and values equal on every card, use package
// [github.com/midplane-net/midplane/table]. It is built on this one.
//
// [Dial] or [Open] gives a [Node]. From it come two kinds of handle:
//
//   - A [Sender], from [Node.Publish], [Node.NewGroup], [Node.Connect] or
//     [Node.Datagrams], sends one stream of messages.
//   - A [Receiver], from [Node.Subscribe] or [Node.Listen], receives every
//     stream sent under its name. [Node.Names] lists those of the whole chassis.
//
// Within a stream messages arrive whole, in order and once. A message is
// consumed when its receiver has finished with it, and a sender keeps it until
// then. Loss is never silent: [Sender.Flush] names who may have missed what,
// and a receiver gets a [GapError] before the next message. Receiving goes on
// after a gap, so a loop should too: see the example of [Node.NewGroup].
package midplane
