/* SPDX-License-Identifier: GPL-2.0-only */
/* From an Ethernet frame to the few fields that decisions need. */
#pragma once

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/tcp.h>
#include <linux/udp.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define MAX_TAGS 4
#define MAX_EXTENSIONS 8

enum { FIN = 1, SYN = 2, RST = 4, ACK = 16 };

enum shape {
	MALFORMED,
	/* Not IP, or ICMPv6 that cannot leave the link. */
	LINK_LAYER,
	WHOLE,
	/* An echo has its id in place of the asker's port. */
	ECHO_REQUEST,
	/* A later fragment, or ICMP that expects no answer. */
	SILENT,
};

/* Named from this machine's side, whichever way the packet goes. IPv4 uses the first word. */
struct tuple {
	__be32 remote[4];
	__be32 local[4];
	__be16 remote_port;
	__be16 local_port;
	__u16 protocol;
	__u16 ipv6;
};

struct packet {
	struct tuple tuple;
	/* The frame's length, as its IP header has it. */
	__u32 length;
	__u32 payload;
	__u32 seq;
	__u32 ack;
	/* The start of a UDP payload. */
	__be32 words[3];
	__u8 tcp_flags;
	__u8 shape;
	__u8 hop_limit;
	__u8 is_ip;
	/* Where the transport's header starts. A later fragment has none. */
	__u32 transport;
};

struct cursor {
	void *at;
	void *end;
};

static __always_inline void *take(struct cursor *cursor, __u32 size)
{
	void *at = cursor->at;

	if (at + size > cursor->end)
		return 0;
	cursor->at = at + size;
	return at;
}

static __always_inline void set_ports(struct packet *p, int out, __be16 from, __be16 to)
{
	p->tuple.remote_port = out ? to : from;
	p->tuple.local_port = out ? from : to;
}

static __always_inline enum shape parse_icmp(struct cursor *cursor, struct packet *p, int out)
{
	__u8 *icmp = take(cursor, 8), ipv6 = p->tuple.ipv6;

	if (!icmp)
		return MALFORMED;
	if (ipv6 && icmp[0] >= 133 && icmp[0] <= 136 && p->hop_limit == 255)
		return LINK_LAYER;
	/* Multicast listeners, which no router forwards. */
	if (ipv6 && icmp[0] >= 130 && p->tuple.local[0] == bpf_htonl(0xff020000))
		return LINK_LAYER;
	if (icmp[0] == (ipv6 ? 128 : 8)) {
		set_ports(p, out, *(__be16 *)(icmp + 4), 0);
		return ECHO_REQUEST;
	}
	if (icmp[0] == (ipv6 ? 129 : 0)) {
		set_ports(p, out, 0, *(__be16 *)(icmp + 4));
		return WHOLE;
	}
	/* A timestamp request finds hosts as an echo does. */
	return !ipv6 && icmp[0] == 13 ? ECHO_REQUEST : SILENT;
}

/* `left` is what the IP header leaves for this one. A link's padding is never read. */
static __always_inline enum shape parse_transport(struct cursor *cursor, struct packet *p, int out,
						  int left)
{
	if (p->tuple.protocol == IPPROTO_TCP) {
		struct tcphdr *tcp = take(cursor, sizeof(*tcp));

		if (!tcp || tcp->doff < 5 || left < tcp->doff * 4)
			return MALFORMED;
		set_ports(p, out, tcp->source, tcp->dest);
		p->seq = bpf_ntohl(tcp->seq);
		p->ack = bpf_ntohl(tcp->ack_seq);
		p->tcp_flags = ((__u8 *)tcp)[13];
		p->payload = left - tcp->doff * 4;
	} else if (p->tuple.protocol == IPPROTO_UDP) {
		struct udphdr *udp = take(cursor, sizeof(*udp));
		void *words;

		if (!udp || left < 8)
			return MALFORMED;
		set_ports(p, out, udp->source, udp->dest);
		p->payload = left - 8;
		if (p->payload >= sizeof(p->words) && (words = take(cursor, sizeof(p->words))))
			__builtin_memcpy(p->words, words, sizeof(p->words));
	} else if (p->tuple.protocol == (p->tuple.ipv6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP)) {
		p->payload = left;
		return left < 8 ? MALFORMED : parse_icmp(cursor, p, out);
	} else {
		p->payload = left;
	}
	return left < 0 ? MALFORMED : WHOLE;
}

/* Each of these two leaves the transport's length in `payload`. */
static __always_inline enum shape parse_ipv4(struct cursor *cursor, struct packet *p, int out)
{
	struct iphdr *ip = take(cursor, sizeof(*ip));

	if (!ip || ip->version != 4 || ip->ihl < 5)
		return MALFORMED;
	p->tuple.remote[0] = out ? ip->daddr : ip->saddr;
	p->tuple.local[0] = out ? ip->saddr : ip->daddr;
	p->tuple.protocol = ip->protocol;
	p->is_ip = 1;
	p->hop_limit = ip->ttl;
	/* Offloaded TCP of over 64 KiB claims no length. */
	__u32 length = bpf_ntohs(ip->tot_len) ?: out ? 0xffff : 0;

	if (length < ip->ihl * 4)
		return MALFORMED;
	p->length += length;
	p->payload = length - ip->ihl * 4;
	cursor->at = (void *)ip + ip->ihl * 4;
	return ip->frag_off & bpf_htons(0x1fff) ? SILENT : WHOLE;
}

/* Of an IPv6 extension header, or 0 for anything else. It is global, since Linux 6.12's verifier
 * would otherwise follow every sequence of kinds.
 */
__noinline int extension_size(__u32 kind, __u32 length)
{
	if (kind == IPPROTO_HOPOPTS || kind == IPPROTO_ROUTING || kind == IPPROTO_DSTOPTS)
		return 8 + length * 8;
	return kind == IPPROTO_AH ? 8 + length * 4 : kind == IPPROTO_FRAGMENT ? 8 : 0;
}

static __always_inline enum shape parse_ipv6(struct cursor *cursor, struct packet *p, int out)
{
	struct ipv6hdr *ip = take(cursor, sizeof(*ip));

	if (!ip || ip->version != 6 || ip->saddr.in6_u.u6_addr8[0] == 0xff)
		return MALFORMED;
	__builtin_memcpy(p->tuple.remote, out ? &ip->daddr : &ip->saddr, 16);
	__builtin_memcpy(p->tuple.local, out ? &ip->saddr : &ip->daddr, 16);
	p->tuple.ipv6 = p->is_ip = 1;
	p->hop_limit = ip->hop_limit;
	p->payload = bpf_ntohs(ip->payload_len) ?: out ? 0xffff : 0;
	p->length += p->payload + sizeof(*ip);

	for (__u8 next = ip->nexthdr, count = 0; count <= MAX_EXTENSIONS; count++) {
		__u8 *header = cursor->at;

		p->tuple.protocol = next;
		if (!extension_size(next, 0))
			return WHOLE;
		if (!take(cursor, 8))
			break;
		if (next == IPPROTO_FRAGMENT && *(__be16 *)(header + 2) & bpf_htons(0xfff8)) {
			p->tuple.protocol = header[0];
			return SILENT;
		}
		__u32 size = extension_size(next, header[1]) & 0xfff;

		if (size > p->payload)
			break;
		p->payload -= size;
		cursor->at = header + size;
		next = header[0];
	}
	return MALFORMED;
}

/* Fills a zeroed packet. `out` says that it is leaving. */
static __always_inline enum shape parse(void *start, void *end, struct packet *p, int out)
{
	struct cursor cursor = {start, end};
	struct ethhdr *ethernet = take(&cursor, sizeof(*ethernet));
	enum shape shape;
	__be16 *words;

	if (!ethernet)
		return MALFORMED;
	__be16 type = ethernet->h_proto;

	for (int tags = 0; type == bpf_htons(ETH_P_8021Q) || type == bpf_htons(ETH_P_8021AD);
	     tags++) {
		if (tags == MAX_TAGS || !(words = take(&cursor, 4)))
			return MALFORMED;
		type = words[1];
	}
	if (type == bpf_htons(ETH_P_PPP_SES)) {
		if (!(words = take(&cursor, 8)))
			return MALFORMED;
		if (words[3] == bpf_htons(0x21))
			type = bpf_htons(ETH_P_IP);
		else if (words[3] == bpf_htons(0x57))
			type = bpf_htons(ETH_P_IPV6);
	}
	p->length = cursor.at - start;
	if (type == bpf_htons(ETH_P_IP))
		shape = parse_ipv4(&cursor, p, out);
	else if (type == bpf_htons(ETH_P_IPV6))
		shape = parse_ipv6(&cursor, p, out);
	else
		return LINK_LAYER;
	if (shape != WHOLE)
		return shape;
	/* The stack checks what AH wraps, so the ports behind it count. */
	if (p->tuple.protocol == IPPROTO_AH) {
		__u8 *ah = take(&cursor, 8);

		if (!ah)
			return MALFORMED;
		p->tuple.protocol = ah[0];
		p->payload -= 8 + ah[1] * 4;
		cursor.at += ah[1] * 4;
	}
	p->transport = cursor.at - start;
	return parse_transport(&cursor, p, out, p->payload);
}
