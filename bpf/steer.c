//go:build ignore

// Steers midplane's frames to the AF_XDP socket of their queue, answers
// liveness probes, and leaves all other traffic to the kernel.

#include "kernel.h"

enum { MAC_SIZE = 6, ETHER_TYPE_VLAN = 0x8100, VLAN_ID_MASK = 0xfff };
enum { VERSION = 1, KIND_PROBE = 5, KIND_ECHO = 6 };

struct ethernet {
	u8 destination[MAC_SIZE];
	u8 source[MAC_SIZE];
	u16 ether_type;
} PACKED;

struct vlan_tag {
	u16 control;
	u16 ether_type;
} PACKED;

struct probe {
	u8 version;
	u8 kind;
	u16 length;
	u32 source;
	u32 token;
	u32 target;
	u64 counter;
} PACKED;

// Each frame is counted under exactly one cause.
enum cause {
	REDIRECTED,
	PASSED,
	NOT_JOINED,
	NOT_FOR_US,
	NO_SOCKET,
	PROBE_ANSWERED,
	PROBE_MALFORMED,
	PROBE_MISDIRECTED,
	PROBE_EXPIRED,
	CAUSES,
};

// User space stores to these while the program runs. What must change together
// shares a word.
struct settings {
	u64 mac;      // in memory order, then two zero bytes
	u64 identity; // address << 32 | token
	u64 deadline; // CLOCK_MONOTONIC, in nanoseconds
	u32 native;   // whether the program runs in the driver

	// These two never change.
	u16 ether_type;
	u16 vlan; // zero for none
};

struct {
	MAP_NUMBER(type, MAP_ARRAY);
	MAP_NUMBER(map_flags, MAP_MMAPABLE);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct settings);
} settings SECTION(".maps");

struct {
	MAP_NUMBER(type, MAP_HASH);
	MAP_NUMBER(map_flags, MAP_NO_PREALLOC);
	MAP_NUMBER(max_entries, 16384);
	MAP_TYPE(key, u64);
	MAP_TYPE(value, u8);
} groups SECTION(".maps");

struct {
	MAP_NUMBER(type, MAP_XSKMAP);
	MAP_NUMBER(max_entries, 1024);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, u32);
} sockets SECTION(".maps");

struct {
	MAP_NUMBER(type, MAP_PERCPU_ARRAY);
	MAP_NUMBER(max_entries, CAUSES);
	MAP_TYPE(key, enum cause);
	MAP_TYPE(value, u64);
} counters SECTION(".maps");

INLINE int count(enum cause cause, int action)
{
	u64 *counter = bpf_map_lookup_elem(&counters, &cause);
	if (counter)
		++*counter;
	return action;
}

INLINE int is_multicast(const u8 *mac)
{
	return mac[0] & 1;
}

// Returns what follows the EtherType, or null if the frame is not ours. A NIC
// may strip the tag before we run, so an untagged frame suits any VLAN.
INLINE void *our_payload(struct ethernet *ethernet, void *end, const struct settings *current)
{
	if ((void *)(ethernet + 1) > end)
		return 0;
	if (ethernet->ether_type == swap16(current->ether_type))
		return ethernet + 1;

	struct vlan_tag *tag = (void *)(ethernet + 1);
	if (ethernet->ether_type != swap16(ETHER_TYPE_VLAN) || (void *)(tag + 1) > end)
		return 0;
	if (tag->ether_type != swap16(current->ether_type))
		return 0;
	if (current->vlan && (swap16(tag->control) & VLAN_ID_MASK) != current->vlan)
		return 0;
	return tag + 1;
}

INLINE int insert_tag(struct xdp_md *ctx, u16 vlan)
{
	if (bpf_xdp_adjust_head(ctx, -(int)sizeof(struct vlan_tag)))
		return 0;

	struct ethernet *ethernet = (void *)(long)ctx->data;
	struct vlan_tag *tag = (void *)(ethernet + 1);
	if ((void *)(tag + 1) > (void *)(long)ctx->data_end)
		return 0;

	__builtin_memmove(ethernet, (void *)ethernet + sizeof(*tag), 2 * MAC_SIZE);
	ethernet->ether_type = swap16(ETHER_TYPE_VLAN);
	tag->control = swap16(vlan);
	return 1;
}

INLINE int answer(struct xdp_md *ctx, struct ethernet *ethernet, struct probe *probe, void *end,
		  const struct settings *current)
{
	if ((void *)(probe + 1) > end || probe->version != VERSION || is_multicast(ethernet->source))
		return count(PROBE_MALFORMED, XDP_DROP);

	u64 identity = READ_ONCE(current->identity);
	u32 token = swap32(probe->token);
	if (swap32(probe->target) != identity >> 32 || (token && token != (u32)identity))
		return count(PROBE_MISDIRECTED, XDP_DROP);

	// The kernel takes a socket out of the map when its process dies.
	u32 queue = ctx->rx_queue_index;
	if (!bpf_map_lookup_elem(&sockets, &queue))
		return count(NO_SOCKET, XDP_DROP);
	if (bpf_ktime_get_ns() >= READ_ONCE(current->deadline))
		return count(PROBE_EXPIRED, XDP_DROP);

	u64 mac = READ_ONCE(current->mac);
	probe->kind = KIND_ECHO;
	__builtin_memcpy(ethernet->destination, ethernet->source, MAC_SIZE);
	__builtin_memcpy(ethernet->source, &mac, MAC_SIZE);

	// In generic mode a stripped tag stays with the socket buffer, and leaves
	// with it again. In the driver it is gone.
	int stripped = current->vlan && ethernet->ether_type != swap16(ETHER_TYPE_VLAN);
	if (stripped && READ_ONCE(current->native) && !insert_tag(ctx, current->vlan))
		return count(PROBE_MALFORMED, XDP_DROP);
	return count(PROBE_ANSWERED, XDP_TX);
}

SECTION("xdp.frags")
int midplane(struct xdp_md *ctx)
{
	u32 first = 0;
	const struct settings *current = bpf_map_lookup_elem(&settings, &first);
	if (!current)
		return XDP_PASS;

	struct ethernet *ethernet = (void *)(long)ctx->data;
	void *end = (void *)(long)ctx->data_end;
	void *payload = our_payload(ethernet, end, current);
	if (!payload)
		return count(PASSED, XDP_PASS);

	// A NIC's own filters are inexact, and off while anything captures.
	u64 destination = 0;
	__builtin_memcpy(&destination, ethernet->destination, MAC_SIZE);
	if (is_multicast(ethernet->destination)) {
		if (!bpf_map_lookup_elem(&groups, &destination))
			return count(NOT_JOINED, XDP_DROP);
	} else if (destination != READ_ONCE(current->mac)) {
		return count(NOT_FOR_US, XDP_DROP);
	}

	struct probe *probe = payload;
	if ((void *)(&probe->kind + 1) <= end && probe->kind == KIND_PROBE)
		return answer(ctx, ethernet, probe, end, current);

	if (bpf_redirect_map(&sockets, ctx->rx_queue_index, XDP_DROP) != XDP_REDIRECT)
		return count(NO_SOCKET, XDP_DROP);
	return count(REDIRECTED, XDP_REDIRECT);
}

const char program_license[] SECTION("license") = "Dual MIT/GPL";
