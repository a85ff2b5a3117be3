/* SPDX-License-Identifier: GPL-2.0-only */
/* The other hosts, and the aliases by which containers go on the fast path.
 *
 * An alias is a node's address and one of the ports that belong to a slot there. The first ALIASES
 * of those stand for the ports that the container listens on. Each of the others stands for itself.
 */
#pragma once

#include "places.h"

struct node {
	/* IPv6, and then IPv4: its own, or those within WireGuard. One that it lacks is all zeros.
	 */
	struct address addresses[2];
	/* Of this host's overlay device, in its own entry. */
	__u32 overlay;
};

/* A listener keeps its alias until the slot is freed, so no peer's knowledge of it goes stale. */
struct ports {
	__u32 listeners[ALIASES];
	__u32 turn, reserved;
	/* Streams and datagrams for other hosts that took the fast path, and that took the overlay.
	 */
	__u64 shortcuts, detours;
};

/* A node that has sent datagrams to one of our aliases, and so would know it in an answer. */
struct hearing {
	__u32 zone;
	__u16 node, port;
};

TABLE(nodes, ARRAY, 0, __u32, struct node, 1);
TABLE(node_numbers, HASH, 0, struct address, __u32, 1);
TABLE(ports, ARRAY, 0, __u32, struct ports, 1);
TABLE(heard, LRU_HASH, 0, struct hearing, __u32, 1);

static __always_inline int is_same(const struct address *one, const struct address *other)
{
	return one->words[3] == other->words[3] && one->words[2] == other->words[2] &&
	       one->words[1] == other->words[1] && one->words[0] == other->words[0];
}

/* In the family of `like`, if it has one. */
static __always_inline struct address *node_address(__u32 number, const struct address *like)
{
	struct node *node = bpf_map_lookup_elem(&nodes, &number);
	struct address *address = !node		  ? NULL
				  : is_ipv4(like) ? node->addresses + 1
						  : node->addresses;

	return address && !is_any(address) ? address : NULL;
}

static __always_inline int is_this_node(const struct address *address)
{
	struct address *own = settings.node ? node_address(settings.node, address) : NULL;

	return own && is_same(own, address);
}

/* Whether it is of the kind that nodes have within WireGuard. */
static __always_inline int is_inner(const struct address *address)
{
	if (!settings.is_sealed)
		return 0;
	if (is_ipv4(address))
		return (last_word(address) ^ settings.inner4) >> 16 == 0;
	return address->words[0] == settings.inner6[0] && address->words[1] == settings.inner6[1] &&
	       address->words[2] == settings.inner6[2];
}

/* Returns 0 for any other address. */
static __always_inline __u32 node_at(const struct address *address)
{
	__u32 *number = settings.node ? bpf_map_lookup_elem(&node_numbers, address) : NULL;

	return number ? *number : 0;
}

static __always_inline int is_reserved(__u32 port)
{
	return port - settings.first_port < settings.port_count;
}

static __always_inline __u32 slot_at(__u32 node, __u32 port)
{
	return node << settings.node_bits | (port - settings.first_port) >> settings.port_bits;
}

static __always_inline __u32 first_port_of(__u32 slot)
{
	return settings.first_port +
	       ((slot & ((1 << settings.node_bits) - 1)) << settings.port_bits);
}

static __always_inline struct ports *ports_of(__u32 slot)
{
	return bpf_map_lookup_elem(&ports, &slot);
}

static __always_inline int stands_for_itself(__u32 slot, __u32 port)
{
	return port - first_port_of(slot) - ALIASES < (1 << settings.port_bits) - ALIASES;
}

/* What only containers, or the overlay's device, may send to at a node's address. */
static __always_inline int is_between_nodes(const struct end *to)
{
	return (is_reserved(to->port) ||
		(to->port == settings.overlay_port && to->protocol == IPPROTO_UDP)) &&
	       node_at(&to->address);
}

/* Turns an alias into the real address and port. Returns the slot, or 0 if it is none. */
__noinline int from_alias(struct end *end)
{
	__u32 node = end && is_reserved(end->port) ? node_at(&end->address) : 0;

	if (!end || !node)
		return 0;

	__u32 slot = slot_at(node, end->port), at = end->port - first_port_of(slot);
	struct ports *ports = ports_of(slot);

	if (!ports)
		return 0;
	if (at < ALIASES)
		end->port = ports->listeners[at & (ALIASES - 1)];
	make_real(&end->address, settings.pool4 + slot);
	return slot;
}

/* The reverse, for a port of this slot. Returns 0 if it has no alias, and then changes nothing. */
__noinline int to_alias(__u32 slot, struct end *end)
{
	struct ports *ports = ports_of(slot);
	struct address *node;
	int at = 0;

	if (!end || !ports || !end->port ||
	    !(node = node_address(slot >> settings.node_bits, &end->address)))
		return 0;
	if (!stands_for_itself(slot, end->port)) {
		while (at < ALIASES && ports->listeners[at] != end->port)
			at++;
		if (at == ALIASES)
			return 0;
		end->port = first_port_of(slot) + at;
	}
	end->address = *node;
	return 1;
}
