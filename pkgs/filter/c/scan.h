/* SPDX-License-Identifier: GPL-2.0-only */
/* Counts the distinct ports and hosts that a source has tried, and that have not answered.
 *
 * Hashes may collide, so a count can be too low but never too high.
 */
#pragma once

#include "listing.h"
#include "services.h"

/* In place of a kind of scan: the counts have earned a ban, and are cleared when it has ended. */
#define SENTENCED 0x100

/* Fibonacci hashing, under which neighbouring ports and hosts do not collide. */
static __always_inline __u8 spread(__u32 value)
{
	return value * 0x9e3779b9 >> 24;
}

static __always_inline __u8 port_bit(const struct tuple *tuple)
{
	return spread(tuple->protocol << 16 | bpf_ntohs(tuple->local_port));
}

static __always_inline __u8 host_bit(const struct tuple *tuple)
{
	const __be32 *host = tuple->local;

	return spread(bpf_ntohl(host[0]) + 257 * bpf_ntohl(host[1] ^ host[2]) + bpf_ntohl(host[3]));
}

static __always_inline int is_group(const __be32 *address, int ipv6)
{
	return bpf_ntohl(address[0]) >= (ipv6 ? 0xff000000 : 0xe0000000);
}

static __always_inline int is_marked(struct sketch *sketch, __u8 bit)
{
	return (sketch->bits[0][bit >> 6] | sketch->bits[1][bit >> 6]) >> (bit & 63) & 1;
}

/* Returns whether the bit is new in this window. */
static __always_inline int mark(struct sketch *sketch, __u8 bit)
{
	__u64 *word = &sketch->bits[0][bit >> 6], mask = 1ULL << (bit & 63);

	if (READ(*word) & mask)
		return 0;
	__sync_fetch_and_or(word, mask);
	return 1;
}

static __always_inline void unmark(struct sketch *sketch, __u8 bit)
{
	for (int window = 0; window < 2; window++)
		__sync_fetch_and_and(&sketch->bits[window][bit >> 6], ~(1ULL << (bit & 63)));
}

static __always_inline int reaches(struct sketch *sketch, __u32 threshold)
{
	__u32 distinct = 0;

	for (int word = 0; word < 4; word++)
		distinct += __builtin_popcountll(sketch->bits[0][word] | sketch->bits[1][word]);
	return threshold && distinct >= threshold;
}

static __always_inline void age(struct sketch *sketch, __u64 keep)
{
	for (int word = 0; word < 4; word++) {
		sketch->bits[1][word] = sketch->bits[0][word] & keep;
		sketch->bits[0][word] = 0;
	}
}

/* The last window is kept, so that a scan across the turn of two is still seen whole. */
static __always_inline void turn_window(struct source *source, __u64 now)
{
	__u64 ends = READ(source->window_ends),
	      keep = ends && now < ends + settings.scan_window ? ~0ULL : 0;

	if (now < ends ||
	    __sync_val_compare_and_swap(&source->window_ends, ends,
					(keep ? ends : now) + settings.scan_window) != ends)
		return;
	age(&source->ports, keep);
	age(&source->hosts, keep);
	age(&source->asked, keep);
	source->scanning = 0;
}

static __always_inline enum reason style(const struct packet *p)
{
	if (p->tuple.protocol != IPPROTO_TCP)
		return p->tuple.protocol == IPPROTO_UDP ? UDP_SCAN : PROTOCOL_SCAN;
	if (p->tcp_flags & ACK)
		return ACK_SCAN;
	if (p->tcp_flags & SYN)
		return SYN_SCAN;
	return p->tcp_flags == FIN ? FIN_SCAN : p->tcp_flags ? XMAS_SCAN : NULL_SCAN;
}

/* It takes the next port for each probe, from 33434 or, as mtr and tracepath do, from elsewhere. */
static __always_inline int is_traceroute(const struct packet *p)
{
	__u32 port = bpf_ntohs(p->tuple.local_port);

	return p->tuple.protocol == IPPROTO_UDP && port >= 33000 &&
	       (p->hop_limit <= 30 || port - 33434 < 256);
}

/* The question may have left by another link. */
static __always_inline int is_dns_answer(const struct packet *p)
{
	return p->tuple.protocol == IPPROTO_UDP && bpf_ntohs(p->tuple.remote_port) == DNS &&
	       bpf_ntohs(p->tuple.local_port) >= 1024 && bpf_ntohl(p->words[0]) & 0x8000;
}

/* Counts an unsolicited packet. Returns the kind of scan that its source is running, or 0. */
__noinline int observe(struct xdp_md *frame, struct source *source, const struct packet *p,
		       __u64 now)
{
	if (!source || !p)
		return 0;
	if (source->scanning == SENTENCED)
		source->window_ends = 0;
	turn_window(source, now);
	/* These find nothing. */
	if (p->shape == SILENT || p->tcp_flags & RST || is_group(p->tuple.local, p->tuple.ipv6) ||
	    is_dns_answer(p) || is_lease(&p->tuple) || has_visited(&p->tuple, now))
		return 0;
	enum offer offer = offer_for(frame, &p->tuple, now);
	int is_tcp = p->tuple.protocol == IPPROTO_TCP;

	if (offer == CONNECTED || (offer == ANSWERING && !is_tcp))
		return 0;
	int is_new = mark(&source->hosts, host_bit(&p->tuple));

	/* A service answers a call, but no other kind of probe. */
	if (!is_traceroute(p) && (!offer || (is_tcp && !is_syn(p))))
		is_new |= mark(&source->ports, port_bit(&p->tuple));
	if (is_new || source->scanning)
		source->scanning = reaches(&source->ports, settings.scan_ports)	  ? style(p)
				   : reaches(&source->hosts, settings.scan_hosts) ? SWEEP
										  : 0;
	return source->scanning;
}
