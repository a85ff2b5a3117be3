/* SPDX-License-Identifier: GPL-2.0-only */
/* The lock on the LAN's links and on the tunnels' device.
 *
 * It asks the kernel where a packet would go, and where an answer to it would. Unless both stay
 * inside, the packet is dropped before the kernel sees it, whatever routes and rules there are.
 */
#pragma once

#include "callers.h"

struct load {
	__u64 packets;
	__u64 refused;
	__u64 shed;
};

TABLE(loads, PERCPU_ARRAY, 0, __u32, struct load, 1);
TABLE(windows, ARRAY, 0, __u32, struct window, 1);

/* ICMPv6 that the LAN needs to find us. It must not be passed on, nor draw an error that leaves its
 * link. */
static __always_inline int is_discovery(struct __sk_buff *skb, struct frame *f)
{
	int is_on_link = f->hop_limit == 255 &&
			 (f->type == ROUTER_SOLICITATION || f->type == NEIGHBOUR_SOLICITATION ||
			  f->type == NEIGHBOUR_ADVERTISEMENT);
	__be32 *from = f->source, none[4] = {};

	if (!f->ipv6 || !is_icmp(f) || !(is_on_link || f->type == LISTENER_QUERY))
		return 0;
	if (from[0] == bpf_htonl(0xfe800000) || !(from[0] | from[1] | from[2] | from[3]))
		return 1;
	return is_on_link && route(skb, 1, skb->ifindex, from, f->destination) == HERE &&
	       route(skb, 1, LOOPBACK, none, from) == skb->ifindex;
}

/* Cores may race here, which lets a few more packets through. */
static __always_inline int has_turn(struct window *window, __u32 most)
{
	__u64 millisecond = bpf_ktime_get_ns() >> 20;

	if (window->millisecond != millisecond)
		*window = (struct window){millisecond, 0};
	return window->packets++ < most;
}

/* One host gets three quarters at most, so that its flood does not shut the others out. */
static __always_inline int is_admitted(struct settings *set, struct tally *tally)
{
	struct window *window = first(&windows);

	if (set->admitted == -1U)
		return 1;
	if (tally && !has_turn(&tally->window, set->admitted * 3 / 4))
		return 0;
	return window && has_turn(window, set->admitted);
}

static __always_inline int arrive_inside(struct __sk_buff *skb, struct settings *set, int is_lan)
{
	struct load *load = first(&loads);
	struct frame f = {};
	struct sender sender = {};
	int in = skb->ifindex;
	struct lan_link *link = lan_at(in);

	if (!load)
		return TCX_DROP;
	load->packets++;
	/* It belongs to the interface of that VLAN. */
	if (skb->vlan_present && skb->vlan_tci & 0xfff)
		return TCX_NEXT;
	read_frame(skb, &f, skb->protocol, 0);
	if (is_lan) {
		int is_neighbourly = f.protocol == ARP || is_discovery(skb, &f);

		if (!link || !read_mac(skb, link, &sender.demand.host)) {
			load->refused++;
			return TCX_DROP;
		}
		count(skb, set, &f, &sender);
		/* A capped host must still be able to say where it is. */
		if (is_limited(&sender, is_neighbourly ? 0 : skb->len))
			return TCX_DROP;
		if (is_neighbourly) {
			note_claim(skb, &f, sender.tally);
			return TCX_NEXT;
		}
		if (link->has_dhcp && is_dhcp_client(skb, &f))
			return TCX_NEXT;
	}

	int out = f.protocol == UNREADABLE ? 0 : route(skb, f.ipv6, in, f.source, f.destination);
	int crosses = out && skb->pkt_type == PACKET_HOST &&
		      (out == set->tun ? is_lan || set->relay : !!lan_at(out));
	/* The gateway itself answers its callers, and a packet whose time is up. */
	int answerer = out == HERE || f.hop_limit <= 1 ? LOOPBACK : out;

	if (!(crosses || (out == HERE && may_call(skb, &f))) ||
	    route(skb, f.ipv6, answerer, f.destination, f.source) != in) {
		load->refused++;
		return TCX_DROP;
	}
	if (crosses && !is_admitted(set, sender.tally)) {
		load->shed++;
		return TCX_DROP;
	}
	if (crosses)
		skb->mark = set->mark;
	if (crosses && out == set->tun)
		note_demand(skb, set, &sender);
	return TCX_NEXT;
}
