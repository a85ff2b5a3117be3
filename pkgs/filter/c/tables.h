/* SPDX-License-Identifier: GPL-2.0-only */
/* The filter's settings and state. Rust's types are generated from these.
 *
 * Pinned tables outlive a release. Changing a layout needs a new VERSION in program.rs.
 */
#pragma once

#include "bucket.h"
#include "parse.h"
#include "tunnels.h"

/* Those before DROP_MALFORMED pass. */
enum verdict {
	PASS_LINK_LAYER,
	PASS_TUNNEL,
	PASS_ALLOWED,
	PASS_CONNECTION,
	PASS_KNOWN,
	PASS_UNKNOWN,
	DROP_MALFORMED,
	DROP_UNKNOWN_SPI,
	DROP_DENIED,
	DROP_BANNED,
	DROP_SCAN,
	DROP_CONNECTION_LIMIT,
	DROP_SOURCE_LIMIT,
	DROP_PREFIX_LIMIT,
	DROP_UNKNOWN_LIMIT,
	/* These three are events. They share the counters. */
	BAN_MADE,
	BANS_FULL,
	CLIENTS_FULL,
	COUNTERS,
};

enum reason {
	MANUAL,
	FLOOD,
	SYN_SCAN,
	ACK_SCAN,
	FIN_SCAN,
	NULL_SCAN,
	XMAS_SCAN,
	UDP_SCAN,
	PROTOCOL_SCAN,
	SWEEP
};

enum listing { UNLISTED, DENIED, PROTECTED, ALLOWED };

enum cookie_event { COOKIE_SENT, COOKIE_RETURNED, COOKIE_EVENTS };

/* Only a type that is used gets into the object file. */
const volatile enum cookie_event cookie_event;

struct settings {
	struct limit connections, source, prefix, unknown, cookies;
	__u64 secret[2];
	/* Of a source's key, for IPv4 and IPv6. */
	__u64 prefix_mask[2];
	__u64 scan_window;
	__u64 flood_after, ban_time, ban_max, ban_forget;
	__u64 client_time, tcp_time, udp_time;
	__u32 ban_growth;
	/* 0 switches that count off. */
	__u32 scan_ports, scan_hosts;
	/* Differs between loads, so that flows are looked up in the new lists. */
	__u32 generation;
	__u8 monitor_only, pass_malformed, gateway, syn_cookies;
};

const volatile struct settings settings;

/* Hashed ports or hosts: this window's, and the last one's. */
struct sketch {
	__u64 bits[2][4];
};

/* An IPv4 address or an IPv6 /64. */
struct source {
	struct bucket connections, unsolicited;
	/* For display only, so CPUs may race on them. */
	__u64 packets, bytes, dropped;
	__u64 seen;
	enum verdict verdict;
	/* A `reason`, or SENTENCED. */
	__u32 scanning;
	__u64 over_since, over_last;
	__u64 window_ends;
	struct sketch ports, hosts;
	/* The ports that its datagrams have reached. What leaves from those is an answer. */
	struct sketch asked;
};

struct ban {
	__u64 since, until;
	__u32 offences;
	enum reason reason;
	/* When it last had the benefit of the doubt. */
	__u64 spared;
};

/* A source that has shown that its address is its own. */
struct client {
	__u64 until;
	/* As in a ban. */
	__u64 spared;
};

/* An address and port of ours that has answered somebody. */
struct service {
	__u64 until;
	/* It is a socket of this machine, at that very address and port. */
	__u32 is_own;
	/* The kernel would not hand it a cookie. */
	__u32 has_refused;
};

enum flow_state {
	/* We sent a SYN-ACK, perhaps to a forged address. */
	OFFERED,
	/* We answered a datagram, likewise. */
	ANSWERED,
	/* Nobody off the path could send packets that belong to it. */
	OPEN,
};

struct flow {
	__u64 since, sent;
	union {
		/* While it is open: when its client was last remembered, and the tick of the clock
		 * in which it last passed every check.
		 */
		struct {
			__u64 noted, checked;
		};
		/* While it is answered. */
		struct bucket bucket;
	};
	/* What it has paid ahead. */
	__s32 packets_paid, bytes_paid;
	__u32 seq, generation;
	__u8 state, listing, ours, closing;
	/* It is this machine's, and not forwarded. */
	__u8 is_own;
	/* It has earned its source a ban. */
	__u8 is_misused, unused[2];
};

struct network {
	__u32 length;
	__u32 ipv6;
	__be32 address[4];
};

struct tally {
	__u64 packets, bytes;
};

/* These two refuse new entries when full. The loader sets the sizes that are 1 here. */
TABLE(bans, HASH, 0, __u64, struct ban, 1);
TABLE(clients, HASH, 0, __u64, struct client, 1);
/* These five evict the least recently used. */
TABLE(sources, LRU_HASH, 0, __u64, struct source, 1);
TABLE(prefixes, LRU_HASH, 0, __u64, struct bucket, 1);
TABLE(flows, LRU_HASH, 0, struct tuple, struct flow, 1);
/* By a tuple with no remote end. */
TABLE(services, LRU_HASH, 0, struct tuple, struct service, 16384);
/* Until when a source counts as a user of a TCP service, by a tuple with no remote port. */
TABLE(visits, LRU_HASH, 0, struct tuple, __u64, 65536);
/* An operator's bans that are wider than a source, or found no room in `bans`. */
TABLE(blocks, LPM_TRIE, BPF_F_NO_PREALLOC, struct network, struct ban, 4096);
TABLE(counters, PERCPU_ARRAY, 0, __u32, struct tally, COUNTERS);
TABLE(cookies, PERCPU_ARRAY, 0, __u32, __u64, COOKIE_EVENTS);
/* The rest belong to one load. */
TABLE(trusted, LPM_TRIE, BPF_F_NO_PREALLOC, struct network, enum listing, 1);
TABLE(denied, LPM_TRIE, BPF_F_NO_PREALLOC, struct network, enum listing, 1);

/* Each is the size of `settings.unknown`, so that a flood of one kind leaves the others alone. */
struct {
	/* Newcomers, datagrams that we have long been answering, calls that have come again, and
	 * ICMP errors about open connections.
	 */
	struct bucket unknown, steady, repeated, errors;
} budgets;

static const struct source zeroes;

static __always_inline void *find_or_add(void *table, __u64 key)
{
	void *value = bpf_map_lookup_elem(table, &key);

	if (value)
		return value;
	bpf_map_update_elem(table, &key, &zeroes, BPF_NOEXIST);
	return bpf_map_lookup_elem(table, &key);
}

static __always_inline void count(enum verdict verdict, __u32 bytes)
{
	struct tally *tally = bpf_map_lookup_elem(&counters, &verdict);

	if (tally) {
		tally->packets++;
		tally->bytes += bytes;
	}
}

/* IPv4 takes a part of IPv6 multicast, which is never a source. */
static __always_inline __u64 source_key(const struct tuple *tuple)
{
	__u64 first = bpf_ntohl(tuple->remote[0]);

	return tuple->ipv6 ? first << 32 | bpf_ntohl(tuple->remote[1])
			   : 0xffffffffULL << 32 | first;
}

static __always_inline void *find_network(void *table, const struct tuple *tuple)
{
	struct network key = {tuple->ipv6 ? 160 : 64, tuple->ipv6};

	__builtin_memcpy(key.address, tuple->remote, sizeof(key.address));
	return bpf_map_lookup_elem(table, &key);
}

static __always_inline int in_tunnels(enum tunnel_kind kind, __u64 value)
{
	struct tunnel_key key = {kind, 0, value};

	return settings.gateway && bpf_map_lookup_elem(&tunnels, &key);
}

static __always_inline enum verdict record(struct source *source, enum verdict verdict, __u32 bytes,
					   __u64 now)
{
	source->packets++;
	source->bytes += bytes;
	source->dropped += verdict >= DROP_MALFORMED;
	source->seen = now;
	source->verdict = verdict;
	return verdict;
}

static __always_inline int is_syn(const struct packet *p)
{
	return (p->tcp_flags & (SYN | ACK | RST | FIN)) == SYN;
}

/* Anyone may answer what we send to a group, or call a service, so those have no remote end. */
static __always_inline struct tuple from_anyone(const struct tuple *tuple)
{
	struct tuple open = *tuple;

	__builtin_memset(open.remote, 0, sizeof(open.remote));
	open.remote_port = 0;
	return open;
}
