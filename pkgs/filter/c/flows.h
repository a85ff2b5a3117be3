/* SPDX-License-Identifier: GPL-2.0-only */
/* Packets of the connections and exchanges that our side takes part in. */
#pragma once

#include "ban.h"
#include "favourite.h"

/* How many packets a busy TCP connection pays for at once. */
#define BATCH 32

static __always_inline struct flow *find_flow(const struct tuple *tuple, __u64 now)
{
	struct flow *flow = bpf_map_lookup_elem(&flows, tuple);

	if (!flow)
		return 0;
	int lasting = tuple->protocol == IPPROTO_TCP && !flow->closing;

	return now < flow->sent + (lasting ? settings.tcp_time : settings.udp_time) ? flow : 0;
}

static __always_inline int is_client(__u64 key, __u64 now)
{
	struct client *client = bpf_map_lookup_elem(&clients, &key);

	return client && client->until > now;
}

static __always_inline void remember_client(__u64 key, __u64 now)
{
	struct client *client = find_or_add(&clients, key);

	if (!client)
		return count(CLIENTS_FULL, 0);
	client->until = now + settings.client_time;
}

/* The source has shown that it is there, and has a use for this service. */
__noinline int complete_handshake(const struct tuple *tuple, __u64 key, __u64 now)
{
	struct source *source = bpf_map_lookup_elem(&sources, &key);

	if (!tuple)
		return 0;
	note_visit(tuple, now);
	if (source)
		unmark(&source->hosts, host_bit(tuple));
	return reconsider(source, key, now);
}

static __always_inline enum listing listing_of(struct flow *flow, const struct tuple *tuple,
					       __u64 key)
{
	if (flow->generation != settings.generation) {
		flow->listing = trust(tuple, key) ?: is_denied(tuple, flow) ? DENIED : UNLISTED;
		flow->generation = settings.generation;
	}
	return flow->listing;
}

/* So that a busy connection is checked once in a batch or a tick. A tight limit stays exact. */
static __always_inline void pay_ahead(struct flow *flow, struct source *source, __u32 bytes,
				      __u64 now)
{
	const volatile struct limit *limit = &settings.connections;
	__u64 cost = BATCH * (limit->packet_cost + bytes * limit->byte_cost) >> 16;
	int is_busy = flow->checked == now;

	flow->checked = now;
	if (!is_busy || cost > limit->burst / 256)
		return;
	if (flow->packets_paid <= 0) {
		pay(&source->connections.packets, BATCH * limit->packet_cost, now);
		flow->packets_paid += BATCH;
		source->packets += BATCH;
	}
	if (flow->bytes_paid < (__s32)bytes) {
		pay(&source->connections.bytes, BATCH * bytes * limit->byte_cost, now);
		flow->bytes_paid += BATCH * bytes;
		source->bytes += BATCH * bytes;
	}
}

static __always_inline int has_paid(struct flow *flow, __s32 bytes, __u64 now)
{
	if (!flow || flow->checked != now || flow->packets_paid <= 0 || flow->bytes_paid < bytes)
		return 0;
	flow->packets_paid--;
	flow->bytes_paid -= bytes;
	return 1;
}

static __always_inline enum verdict judge_connection(struct packet *p, struct flow *flow, __u64 key,
						     __u64 now)
{
	struct source *source = find_or_add(&sources, key);

	if (!source)
		return PASS_CONNECTION;
	/* A connect scan finishes handshakes too, but neither speaks nor stays. */
	if (now > flow->noted + SECOND && (p->payload || now > flow->since + SECOND) &&
	    !(p->tcp_flags & RST)) {
		flow->noted = now;
		remember_client(key, now);
		unmark(&source->hosts, host_bit(&p->tuple));
	}
	int passes = admit(&source->connections, &settings.connections, p->length, now);

	if (passes && p->tuple.protocol == IPPROTO_TCP) {
		/* First, or it would pay again for what it is about to get back. */
		struct favourite *place = vacate(p->length);

		pay_ahead(flow, source, p->length, now);
		if (place && flow->packets_paid > 0)
			favour(place, flow, &p->tuple);
	}
	return record(source, passes ? PASS_CONNECTION : DROP_CONNECTION_LIMIT, p->length, now);
}

/* Datagrams that we have been answering for a second. Each flow is limited as a source of its own,
 * since many users may share its address.
 */
static __always_inline enum verdict judge_steady(struct packet *p, struct flow *flow, int is_banned,
						 __u64 key, __u64 now)
{
	int known = flow->listing == PROTECTED || is_client(key, now);
	struct source *source = find_or_add(&sources, key);
	enum verdict verdict = DROP_UNKNOWN_LIMIT;

	if (!source)
		return verdict;
	flow->is_misused &= is_banned;
	if (flow->is_misused) {
		verdict = DROP_BANNED;
	} else if (!admit(&flow->bucket, &settings.source, p->length, now)) {
		flow->is_misused = floods(source, now) && !known && impose_ban(key, FLOOD, now);
		verdict = DROP_SOURCE_LIMIT;
	} else if (admit(&budgets.steady, &settings.unknown, p->length, now) ||
		   (known && admit(&source->unsolicited, &settings.source, p->length, now))) {
		verdict = known ? PASS_KNOWN : PASS_UNKNOWN;
	}
	return record(source, verdict, p->length, now);
}

/* The ends of the packet that an ICMP error is about. */
static __always_inline int read_quote(struct xdp_md *frame, const struct packet *p,
				      struct tuple *quoted)
{
	__u32 at = p->transport + 8;
	__be16 words[4];
	__u8 type;

	if (bpf_xdp_load_bytes(frame, p->transport, &type, 1))
		return 0;
	if (p->tuple.ipv6) {
		struct ipv6hdr ip;

		if (type >= 128 || bpf_xdp_load_bytes(frame, at, &ip, sizeof(ip)))
			return 0;
		__builtin_memcpy(quoted->local, &ip.saddr, sizeof(ip.saddr));
		__builtin_memcpy(quoted->remote, &ip.daddr, sizeof(ip.daddr));
		quoted->protocol = ip.nexthdr, quoted->ipv6 = 1, at += sizeof(ip);
	} else {
		struct iphdr ip;

		/* Unreachable, time exceeded and parameter problem. */
		if ((type != 3 && type != 11 && type != 12) ||
		    bpf_xdp_load_bytes(frame, at, &ip, sizeof(ip)))
			return 0;
		quoted->local[0] = ip.saddr, quoted->remote[0] = ip.daddr;
		quoted->protocol = ip.protocol, at += 4 * ip.ihl;
	}
	if (bpf_xdp_load_bytes(frame, at, words, sizeof(words)))
		return 0;
	if (quoted->protocol == IPPROTO_TCP || quoted->protocol == IPPROTO_UDP)
		quoted->local_port = words[0], quoted->remote_port = words[1];
	else if (quoted->protocol == p->tuple.protocol)
		quoted->local_port = words[2];
	return 1;
}

/* Whether it is an error about our own traffic. Any router may send one, whatever its record. */
__noinline int is_our_error(struct xdp_md *frame, const struct packet *p, __u64 now)
{
	struct tuple quoted = {};

	if (!p || !read_quote(frame, p, &quoted))
		return 0;
	struct flow *flow = find_flow(&quoted, now);

	if (flow && flow->state == OPEN)
		return admit(&budgets.errors, &settings.unknown, p->length, now);
	/* These are easy to guess. */
	return (flow || (is_gateways(&quoted) && in_tunnels(PEER, source_key(&quoted)))) &&
	       admit(&budgets.steady, &settings.unknown, p->length, now);
}
