/* SPDX-License-Identifier: GPL-2.0-only */
/* What each LAN host sends, and the limits that an operator has put on some.
 *
 * A host is known by its MAC address, which stays the same whatever source it writes in a packet.
 * Nothing here lets a packet pass that the lock would drop.
 */
#pragma once

#include "bucket.h"
#include "frame.h"
#include "settings.h"

#include <linux/if_packet.h>

#define MOST_HOSTS 4096

/* Whose an address is. Lower numbers are those of peers. */
enum owner {
	NOBODY,
	ON_LINK = 0x7ffffff0,
	BEHIND_ROUTER,
	OUR_INSIDE,
	OUR_OUTSIDE,
};

struct prefix {
	/* With the 32 bits of the next field. */
	__u32 length;
	__u32 ipv6;
	__be32 address[4];
};

/* All zeroes stand for those that found no room. */
struct host {
	__u8 mac[ETH_ALEN];
	__u16 ipv6;
	/* Only behind a router, whose MAC address many share. */
	__be32 address[4];
};

struct window {
	__u64 millisecond;
	__u64 packets;
};

struct tally {
	__be32 address[4];
	__u32 ipv6;
	/* It has asked for a neighbour from that address, which a flood of forgeries does not. */
	__u32 is_claimed;
	__u64 since;
	struct window window;
	__u64 packets;
	/* Those that went on to a tunnel. */
	__u64 bytes;
	__u64 forged;
	__u64 outside;
	__u64 wan_address;
	__u64 limited;
};

struct demand {
	struct host host;
	__u32 peer;
};

/* With no cost for a byte, the host is cut off. */
struct cap {
	struct limit limit;
	struct bucket bucket;
};

TABLE(owners, LPM_TRIE, BPF_F_NO_PREALLOC, struct prefix, enum owner, 1 << 17);
/* The daemon chooses whom to forget. If the kernel did, a flood would push everyone out. */
TABLE(tallies, HASH, 0, struct host, struct tally, MOST_HOSTS);
/* Bytes, since the daemon last took them. */
TABLE(demands, HASH, 0, struct demand, __u64, MOST_HOSTS);
TABLE(caps, HASH, 0, struct host, struct cap, 256);

/* A packet's sender. */
struct sender {
	struct demand demand;
	struct tally *tally;
};

/* The value of the longest prefix that holds an address, or 0. */
static __always_inline __u32 look_up(void *table, int ipv6, __be32 *address)
{
	struct prefix key = {.length = 32 + 128, .ipv6 = ipv6};

	__builtin_memcpy(key.address, address, 16);
	__u32 *value = bpf_map_lookup_elem(table, &key);

	return value ? *value : 0;
}

static __always_inline enum owner owner_of(int ipv6, __be32 *address)
{
	return look_up(&owners, ipv6, address);
}

static __always_inline struct tally *tally_of(struct host *host)
{
	struct tally *tally = bpf_map_lookup_elem(&tallies, host);

	if (tally)
		return tally;
	struct tally new = {.since = bpf_ktime_get_ns()};
	struct host others = {};

	bpf_map_update_elem(&tallies, host, &new, BPF_NOEXIST);
	return bpf_map_lookup_elem(&tallies, host) ?: bpf_map_lookup_elem(&tallies, &others);
}

/* Returns whether a host can have that address. Nobody could cap one that cannot. */
static __always_inline int read_mac(struct __sk_buff *skb, struct lan_link *link, struct host *host)
{
	__u8 *mac = host->mac;

	return !link->is_ethernet ||
	       (!bpf_skb_load_bytes(skb, ETH_ALEN, mac, ETH_ALEN) && !(mac[0] & 1) &&
		(mac[0] | mac[1] | mac[2] | mac[3] | mac[4] | mac[5]));
}

/* Names a host by the address from which it asks for a neighbour. IPv4 is easier to recognise. */
static __always_inline void note_claim(struct __sk_buff *skb, struct frame *f, struct tally *tally)
{
	if (f->protocol == ARP)
		load(skb, 8 + ETH_ALEN, f->source, 4);
	if (!tally || owner_of(f->ipv6, f->source) != ON_LINK ||
	    (f->ipv6 && tally->is_claimed && !tally->ipv6))
		return;
	__builtin_memcpy(tally->address, f->source, 16);
	tally->ipv6 = f->ipv6;
	tally->is_claimed = 1;
}

/* A host may use these sources on its own link. */
static __always_inline int is_link_local(struct frame *f)
{
	__u32 start = bpf_ntohl(f->source[0]);

	return !start || start >> 16 == (f->ipv6 ? 0xfe80 : 0xa9fe);
}

/* Counts any frame, and fills a sender that has only its MAC address. */
static __always_inline void count(struct __sk_buff *skb, struct settings *set, struct frame *f,
				  struct sender *sender)
{
	struct host *host = &sender->demand.host;
	enum owner from = owner_of(f->ipv6, f->source), to = owner_of(f->ipv6, f->destination);
	int is_ours = from == ON_LINK || from == BEHIND_ROUTER;

	if (from == BEHIND_ROUTER) {
		__builtin_memcpy(host->address, f->source, 16);
		host->ipv6 = f->ipv6;
	}
	sender->demand.peer = to;
	struct tally *tally = sender->tally = tally_of(host);

	if (!tally)
		return;
	if (is_ours && !tally->address[0]) {
		__builtin_memcpy(tally->address, f->source, 16);
		tally->ipv6 = f->ipv6;
	}
	__sync_fetch_and_add(&tally->packets, 1);
	if (!set->has_owners || skb->pkt_type != PACKET_HOST || is_link_local(f))
		return;
	if (!is_ours)
		__sync_fetch_and_add(&tally->forged, 1);
	else if (to == OUR_OUTSIDE)
		__sync_fetch_and_add(&tally->wan_address, 1);
	else if (to == NOBODY)
		__sync_fetch_and_add(&tally->outside, 1);
}

/* With no bytes, only a host that is cut off is over. */
static __always_inline int is_over(struct host *host, __u32 bytes)
{
	struct cap *cap = bpf_map_lookup_elem(&caps, host);

	if (!cap || !cap->limit.byte_cost)
		return !!cap;
	return bytes && !admit(&cap->bucket, &cap->limit, bytes, bpf_ktime_get_ns());
}

/* A limit on a router holds for all behind it, so a host cannot escape its own by posing as one. */
static __always_inline int is_limited(struct sender *sender, __u32 bytes)
{
	struct host *host = &sender->demand.host, router = {};

	__builtin_memcpy(router.mac, host->mac, ETH_ALEN);
	if (!is_over(host, bytes) && !(host->address[0] && is_over(&router, bytes)))
		return 0;
	if (sender->tally)
		__sync_fetch_and_add(&sender->tally->limited, 1);
	return 1;
}

/* For a packet that goes on to a tunnel. */
static __always_inline void note_demand(struct __sk_buff *skb, struct settings *set,
					struct sender *sender)
{
	__u64 length = skb->len;

	if (!sender->tally)
		return;
	__sync_fetch_and_add(&sender->tally->bytes, length);
	if (!set->is_adaptive)
		return;
	__u64 *bytes = bpf_map_lookup_elem(&demands, &sender->demand);

	if (bytes)
		__sync_fetch_and_add(bytes, length);
	else
		bpf_map_update_elem(&demands, &sender->demand, &length, BPF_NOEXIST);
}
