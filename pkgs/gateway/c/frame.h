/* SPDX-License-Identifier: GPL-2.0-only */
/* The little that the locks read of a frame. It may have any link header, or none. */
#pragma once

#include "common.h"

#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <bpf/bpf_endian.h>

/* For `protocol`, beside those of IP. */
enum { ARP = 256, FRAGMENT, UNREADABLE };

enum { ECHO_REPLY = 0, ECHO = 8, ECHO6 = 128, ECHO6_REPLY };
enum { LISTENER_QUERY = 130, LISTENER_REPORT, LISTENER_DONE, LISTENER_REPORT2 = 143 };
enum { ROUTER_SOLICITATION = 133, NEIGHBOUR_SOLICITATION = 135, NEIGHBOUR_ADVERTISEMENT };

struct frame {
	/* IPv4 uses the first word. */
	__be32 source[4];
	__be32 destination[4];
	__u16 protocol;
	__u8 ipv6;
	__u8 hop_limit;
	/* Where `words` start. */
	__u32 transport;
	/* The start of what IP carries, or of ARP. */
	union {
		__u8 type;
		__be16 words[4];
	};
};

static __always_inline int load(struct __sk_buff *skb, __u32 at, void *to, __u32 size)
{
	return !bpf_skb_load_bytes_relative(skb, at, to, size, BPF_HDR_START_NET);
}

/* Takes the EtherType and where the IP headers start. Returns where they end. */
static __always_inline __u32 read_headers(struct __sk_buff *skb, struct frame *f, __be16 type,
					  __u32 at)
{
	struct iphdr ip;
	struct ipv6hdr ip6;
	__u8 options[2];

	f->protocol = type == bpf_htons(ETH_P_ARP) ? ARP : UNREADABLE;
	if (type == bpf_htons(ETH_P_IP) && load(skb, at, &ip, sizeof(ip))) {
		f->source[0] = ip.saddr;
		f->destination[0] = ip.daddr;
		f->hop_limit = ip.ttl;
		f->protocol = ip.frag_off & bpf_htons(0x3fff) ? FRAGMENT : ip.protocol;
		return at + ip.ihl * 4;
	}
	if (type != bpf_htons(ETH_P_IPV6) || !load(skb, at, &ip6, sizeof(ip6)))
		return 0;
	__builtin_memcpy(f->source, &ip6.saddr, 16);
	__builtin_memcpy(f->destination, &ip6.daddr, 16);
	f->ipv6 = 1;
	f->hop_limit = ip6.hop_limit;
	f->protocol = ip6.nexthdr;
	/* Multicast listeners need this extension header. Nothing else that we allow has any. */
	if (ip6.nexthdr != IPPROTO_HOPOPTS ||
	    !load(skb, at + sizeof(ip6), options, sizeof(options)))
		return at + sizeof(ip6);
	f->protocol = options[0];
	return at + sizeof(ip6) + 8 + 8 * options[1];
}

/* Fills a zeroed frame. */
static __always_inline void read_frame(struct __sk_buff *skb, struct frame *f, __be16 type,
				       __u32 at)
{
	/* A driver may leave even the headers in pages, where `load` does not look. */
	__u32 wanted = skb->len < 96 ? skb->len : 96;

	if ((void *)(long)skb->data + 96 > (void *)(long)skb->data_end)
		bpf_skb_pull_data(skb, wanted);
	f->transport = read_headers(skb, f, type, at);
	if (!load(skb, f->transport, f->words, sizeof(f->words)) && f->protocol != UNREADABLE)
		f->protocol = FRAGMENT;
}

static __always_inline int is_icmp(struct frame *f)
{
	return f->protocol == (f->ipv6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP);
}
