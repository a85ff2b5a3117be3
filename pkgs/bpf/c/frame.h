/* What the tap and the monitor read from a packet. Its `local` end is the source. */
#pragma once

#include "common.h"
#include "parse.h"

#define VLAN_ID 0xfff

static __always_inline void read_linear(struct __sk_buff *skb, struct packet *p)
{
	p->shape = parse((void *)(long)skb->data, (void *)(long)skb->data_end, p, 1);
}

/* Headers need not be in the linear part. Pulling them there changes no byte. */
__noinline int read_again(struct __sk_buff *skb, struct packet *p)
{
	if (p && !bpf_skb_pull_data(skb, skb->len < 256 ? skb->len : 256)) {
		__builtin_memset(p, 0, sizeof(*p));
		read_linear(skb, p);
	}
	return 0;
}

/* Fills a zeroed packet. Go on in a global function, or the verifier repeats it for each way
 * through here. */
static __always_inline void read_packet(struct __sk_buff *skb, struct packet *p)
{
	read_linear(skb, p);
	if (p->shape == MALFORMED)
		read_again(skb, p);
}

/* Loads from 1 to `most` bytes. The barriers keep the check in a form that the verifier follows. */
static __always_inline void load_some(struct __sk_buff *skb, __u32 at, void *to, __u64 size,
				      __u64 most)
{
	__u64 last = size - 1;

	barrier_var(last);
	if (last < most) {
		barrier_var(last);
		bpf_skb_load_bytes(skb, at, to, last + 1);
	}
}

/* Its headers cannot be followed to their end, so nothing can be said of its flow. */
static __always_inline int is_opaque(const struct packet *p)
{
	return p->shape == MALFORMED ||
	       (p->shape == SILENT && extension_size(p->tuple.protocol, 0));
}

static __always_inline int uses_ports(const struct packet *p)
{
	return p->tuple.protocol == IPPROTO_TCP || p->tuple.protocol == IPPROTO_UDP;
}

/* They are in another fragment. */
static __always_inline int hides_ports(const struct packet *p)
{
	return uses_ports(p) && p->shape != WHOLE;
}

/* `at` is 0 for the destination, and ETH_ALEN for the source. */
static __always_inline __u64 read_mac(struct __sk_buff *skb, int at)
{
	__u8 *mac = (__u8 *)(long)skb->data + at;

	if (mac + ETH_ALEN > (__u8 *)(long)skb->data_end)
		return 0;
	return (__u64)bpf_ntohs(*(__be16 *)mac) << 32 | bpf_ntohl(*(__be32 *)(mac + 2));
}

/* The outermost tag's id, or 0. */
static __always_inline __u32 read_vlan(struct __sk_buff *skb)
{
	__be16 *tag = (void *)(long)skb->data + 2 * ETH_ALEN;

	if (skb->vlan_present)
		return skb->vlan_tci & VLAN_ID;
	if ((void *)(tag + 2) > (void *)(long)skb->data_end)
		return 0;
	return tag[0] == bpf_htons(ETH_P_8021Q) || tag[0] == bpf_htons(ETH_P_8021AD)
		   ? bpf_ntohs(tag[1]) & VLAN_ID
		   : 0;
}

static __always_inline __u64 mix(__u64 hash, __u64 word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
	return hash ^ hash >> 32;
}

static __always_inline __u64 hash_end(const __be32 *address, __u64 port)
{
	return mix(
	    mix(mix(0, (__u64)address[0] << 32 | address[1]), (__u64)address[2] << 32 | address[3]),
	    port);
}
