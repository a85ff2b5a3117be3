/* What the tap and the monitor read from a packet. `local` is its source, and `remote` its
 * destination. */
#pragma once

#include "common.h"
#include "parse.h"

#define VLAN_ID 0xfff

struct frame {
	struct packet p;
	__u64 source_mac, destination_mac;
	/* The outermost tag's id, or 0. */
	__u32 vlan;
	__u8 has_ports;
	/* It is TCP or UDP, but its ports are in another fragment. */
	__u8 hides_ports;
};

static __always_inline __u64 read_mac(const __u8 *mac)
{
	return (__u64)bpf_ntohs(*(__be16 *)mac) << 32 | bpf_ntohl(*(__be32 *)(mac + 2));
}

static __always_inline void read_linear(struct __sk_buff *skb, struct frame *f)
{
	__u8 *start = (void *)(long)skb->data, *end = (void *)(long)skb->data_end;
	struct ethhdr *ethernet = (void *)start;

	__builtin_memset(f, 0, sizeof(*f));
	if (start + ETH_HLEN + 2 > end)
		return;
	f->source_mac = read_mac(ethernet->h_source);
	f->destination_mac = read_mac(ethernet->h_dest);
	if (skb->vlan_present)
		f->vlan = skb->vlan_tci & VLAN_ID;
	else if (ethernet->h_proto == bpf_htons(ETH_P_8021Q) ||
		 ethernet->h_proto == bpf_htons(ETH_P_8021AD))
		f->vlan = bpf_ntohs(*(__be16 *)(start + ETH_HLEN)) & VLAN_ID;
	f->p.shape = parse(start, end, &f->p, 1);
	if (f->p.tuple.protocol == IPPROTO_TCP || f->p.tuple.protocol == IPPROTO_UDP) {
		f->has_ports = f->p.shape == WHOLE;
		f->hides_ports = !f->has_ports;
	}
}

/* Global, so that the verifier checks what follows once, and not for each way through the parser.
 */
__noinline int read_headers(struct __sk_buff *skb, struct frame *f)
{
	if (f)
		read_linear(skb, f);
	return 0;
}

static __always_inline void read_frame(struct __sk_buff *skb, struct frame *f)
{
	read_headers(skb, f);
	/* Headers need not be in the linear part. Pulling them there changes no byte. */
	if (f->p.shape == MALFORMED && !bpf_skb_pull_data(skb, skb->len < 256 ? skb->len : 256))
		read_headers(skb, f);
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
