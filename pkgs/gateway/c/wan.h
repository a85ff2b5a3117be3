/* SPDX-License-Identifier: GPL-2.0-only */
/* The lock on the WAN port. Only a pacer's frames leave.
 *
 * The few others that a gateway needs become drafts: the daemon gets a copy, and has a pacer send
 * it later. All the rest is dropped.
 */
#pragma once

#include "frame.h"
#include "settings.h"

/* All that a gateway says on the WAN besides cells. docs/threat-model.md has a row for each. */
enum kind {
	IKE,
	ARP_REQUEST,
	ARP_REPLY,
	SOLICITATION,
	ADVERTISEMENT,
	MULTICAST_LISTENER,
	DHCP,
	DNS,
	NTP,
	PING,
	FORWARDED,
	PPP,
	/* The daemon tells these from IKE. */
	HAIL,
	REFUSED,
};

/* The frame follows. */
struct draft {
	__u64 time;
	enum kind kind;
	__u32 length;
	__u32 interface;
	__u32 mtu;
	__u32 link_header;
	/* Not 0 if the kernel has left it for the card to cut up. */
	__u32 segment;
};

/* PPP's numbers for its protocols. */
enum { PPP_IPV4 = 0x21, PPP_IPV6 = 0x57, PPP_CONTROL = 0x8000 };

#define SHORT 1600
#define LONG (65536 + 64)

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 4 << 20);
} drafts SEC(".maps");

TABLE(refusals, PERCPU_ARRAY, 0, __u32, __u64, 1);

/* Only for its type, which the daemon's is generated from. */
const struct draft *draft_type;

static long wait_until(__u32 index, void *time)
{
	return bpf_ktime_get_ns() >= *(__u64 *)time;
}

/* The pacer sends early, and the wait ends here. However long the way through the kernel took does
 * not show. */
static __always_inline int release(struct __sk_buff *skb)
{
	__u64 time = skb->tstamp;

	skb->tstamp = 0;
	bpf_loop(1 << 14, wait_until, &time, 0);
	return TCX_NEXT;
}

static __always_inline __u32 link_header_of(struct __sk_buff *skb, struct settings *set)
{
	return skb->ifindex == set->backup ? set->backup_header : set->link_header;
}

static __always_inline enum kind of_icmp(struct __sk_buff *skb, struct frame *f)
{
	/* The kernel never sends one by itself. */
	if (f->type == (f->ipv6 ? ECHO6 : ECHO))
		return skb->sk ? PING : REFUSED;
	if (!f->ipv6)
		return REFUSED;
	if (f->type == ROUTER_SOLICITATION || f->type == NEIGHBOUR_SOLICITATION)
		return SOLICITATION;
	if (f->type == LISTENER_REPORT || f->type == LISTENER_DONE || f->type == LISTENER_REPORT2)
		return MULTICAST_LISTENER;
	return f->type == NEIGHBOUR_ADVERTISEMENT ? ADVERTISEMENT : REFUSED;
}

static __always_inline enum kind of_udp(struct frame *f)
{
	__u16 from = bpf_ntohs(f->words[0]), to = bpf_ntohs(f->words[1]);

	if (f->ipv6 ? from == 546 && to == 547 : from == 68 && to == 67)
		return DHCP;
	/* The daemon also reads the question, and the mode. */
	return to == 53 ? DNS : to == 123 ? NTP : REFUSED;
}

/* Of a frame that this machine has made, or that PPP has passed on: that forgets where it came
 * from. */
static __always_inline enum kind of_local(struct __sk_buff *skb, struct settings *set,
					  struct frame *f)
{
	__be16 type = skb->protocol, inner = 0;
	__u32 at = 0;

	if (link_header_of(skb, set) == PPPOE) {
		if (type == bpf_htons(ETH_P_PPP_DISC))
			return PPP;
		at = PPPOE - ETHERNET;
		if (type != bpf_htons(ETH_P_PPP_SES) ||
		    bpf_skb_load_bytes(skb, PPPOE - sizeof(inner), &inner, sizeof(inner)))
			return REFUSED;
		if (bpf_ntohs(inner) >= PPP_CONTROL)
			return PPP;
		type = inner == bpf_htons(PPP_IPV4)   ? bpf_htons(ETH_P_IP)
		       : inner == bpf_htons(PPP_IPV6) ? bpf_htons(ETH_P_IPV6)
						      : 0;
	}
	read_frame(skb, f, type, at);
	if (f->protocol == ARP)
		return f->words[3] == bpf_htons(1) ? ARP_REQUEST : ARP_REPLY;
	if (is_icmp(f))
		return of_icmp(skb, f);
	return f->protocol == IPPROTO_UDP && skb->sk ? of_udp(f) : REFUSED;
}

static __always_inline void copy(struct __sk_buff *skb, struct draft *head, const __u32 room)
{
	struct draft *draft = bpf_ringbuf_reserve(&drafts, sizeof(*draft) + room, 0);
	__u64 length = skb->len;

	if (!draft)
		return;
	*draft = *head;
	/* The verifier must see both limits on the register that is passed. */
	barrier_var(length);
	if (length > room)
		length = 0;
	barrier_var(length);
	if (length > 0 && !bpf_skb_load_bytes(skb, 0, draft + 1, length))
		bpf_ringbuf_submit(draft, 0);
	else
		bpf_ringbuf_discard(draft, 0);
}

static __always_inline int keep(struct __sk_buff *skb, struct settings *set, enum kind kind)
{
	struct draft head = {
	    .time = bpf_ktime_get_ns(),
	    .kind = kind,
	    .length = skb->len,
	    .interface = skb->ifindex,
	    .link_header = kind == PPP ? ETHERNET : link_header_of(skb, set),
	    .segment = skb->gso_size,
	};

	bpf_check_mtu(skb, 0, &head.mtu, 0, 0);
	if (head.link_header == PPPOE)
		head.mtu -= PPPOE - ETHERNET;
	if (skb->len <= SHORT)
		copy(skb, &head, SHORT);
	else
		copy(skb, &head, LONG);
	/* No interface has this index. A plain drop would be an error to a sender whose frame does
	 * leave. */
	return bpf_redirect(0, 0);
}

static __always_inline int refuse(void)
{
	__u64 *count = first(&refusals);

	if (count)
		++*count;
	return TCX_DROP;
}

static __always_inline int leave_by_wan(struct __sk_buff *skb, struct settings *set)
{
	__u64 cookie = bpf_get_socket_cookie(skb);
	__u32 from = skb->ingress_ifindex;
	enum role *role = bpf_map_lookup_elem(&roles, &cookie);
	struct frame f = {};
	enum kind kind = FORWARDED;

	if (role && *role == PACER)
		return release(skb);
	if (role) {
		kind = IKE;
	} else if (!from) {
		kind = of_local(skb, set, &f);
		/* ICMP quotes the packet that it answers. */
		if (set->shared && (kind != REFUSED || !is_icmp(&f)))
			return TCX_NEXT;
	} else if (!bpf_map_lookup_elem(&guests, &from)) {
		kind = REFUSED;
	} else if (set->shared) {
		return TCX_NEXT;
	}
	return kind == REFUSED ? refuse() : keep(skb, set, kind);
}
