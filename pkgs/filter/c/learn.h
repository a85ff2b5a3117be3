/* SPDX-License-Identifier: GPL-2.0-only */
/* What our side sends says which packets are replies, and which ports are services. */
#pragma once

#include "flows.h"

/* Whether a socket of this machine sent it, and nothing has translated its address or port. */
static __always_inline int is_sent_as_bound(struct __sk_buff *skb, const struct tuple *tuple)
{
	struct bpf_sock *socket = skb->sk;

	if (!socket || skb->vlan_present || socket->src_port != bpf_ntohs(tuple->local_port))
		return 0;
	/* The verifier takes no choice of offsets into a socket. */
	__be32 ipv4 = READ(socket->src_ip4), ipv6 = READ(socket->src_ip6[3]);

	return tuple->ipv6 ? ipv6 == tuple->local[3] : ipv4 == tuple->local[0];
}

/* A port that answers is a service, and no sign of a scan. */
__noinline int note_answer(const struct tuple *tuple, int is_own, __u64 now)
{
	if (!tuple)
		return 0;
	__u64 key = source_key(tuple);
	struct source *source = bpf_map_lookup_elem(&sources, &key);

	note_service(tuple, is_own, now);
	if (!source)
		return 0;
	unmark(&source->ports, port_bit(tuple));
	/* TCP has its handshake to show that the host was wanted. */
	if (tuple->protocol != IPPROTO_TCP)
		unmark(&source->hosts, host_bit(tuple));
	return reconsider(source, key, now);
}

__noinline int learn(struct __sk_buff *skb, struct packet *p)
{
	if (!p)
		return 0;
	__u64 key = source_key(&p->tuple), now = bpf_ktime_get_coarse_ns();

	if (p->tcp_flags & RST)
		return bpf_map_delete_elem(&flows, &p->tuple);
	struct flow *flow = find_flow(&p->tuple, now);

	if (flow && !(p->tcp_flags & SYN)) {
		flow->sent = now;
		flow->closing |= p->tcp_flags & FIN;
		/* With fast open, we may speak before the handshake has ended. */
		if (flow->state == OFFERED && p->payload)
			flow->state = OPEN;
		return 0;
	}
	struct flow fresh = {.since = now,
			     .sent = now,
			     .seq = p->seq,
			     .state = OPEN,
			     .closing = p->tcp_flags & FIN,
			     .is_own = !skb->ingress_ifindex};

	if (is_group(p->tuple.remote, p->tuple.ipv6)) {
		struct tuple open = from_anyone(&p->tuple);

		fresh.state = ANSWERED;
		return bpf_map_update_elem(&flows, &open, &fresh, BPF_ANY);
	}
	struct source *source = bpf_map_lookup_elem(&sources, &key);

	if (p->tuple.protocol == IPPROTO_TCP) {
		if (p->tcp_flags & SYN && p->tcp_flags & ACK)
			fresh.state = OFFERED;
		else
			fresh.ours = p->tcp_flags & SYN;
	} else if (p->shape == WHOLE && source && is_marked(&source->asked, port_bit(&p->tuple))) {
		fresh.state = ANSWERED;
	} else {
		fresh.ours = 1;
	}
	bpf_map_update_elem(&flows, &p->tuple, &fresh, BPF_ANY);
	if (fresh.state != OPEN)
		note_answer(&p->tuple, fresh.state == OFFERED && is_sent_as_bound(skb, &p->tuple),
			    now);
	return 0;
}
