/* SPDX-License-Identifier: GPL-2.0-only */
/* What is on offer behind the filter, and who has used it. */
#pragma once

#include "tables.h"

enum offer {
	NOTHING,
	/* A socket of this machine would take it, though the firewall may not. */
	LISTENING,
	ANSWERING,
	/* A socket is waiting for this very sender. */
	CONNECTED,
};

static __always_inline struct service *find_service(const struct tuple *tuple, __u64 now)
{
	struct tuple open = from_anyone(tuple);
	struct service *service = bpf_map_lookup_elem(&services, &open);

	return service && service->until > now ? service : 0;
}

static __always_inline void note_service(const struct tuple *tuple, int is_own, __u64 now)
{
	struct service *known = find_service(tuple, now),
		       new = {now + settings.client_time, is_own};
	struct tuple open = from_anyone(tuple);

	if (!known)
		bpf_map_update_elem(&services, &open, &new, BPF_ANY);
	/* Under a flood, every CPU would write here. */
	else if (new.until > known->until + SECOND || is_own > known->is_own)
		known->until = new.until, known->is_own |= is_own;
}

static __always_inline struct tuple visit_of(const struct tuple *tuple)
{
	struct tuple visit = *tuple;

	visit.remote[2] = visit.remote[3] = visit.remote_port = 0;
	return visit;
}

static __always_inline int has_visited(const struct tuple *tuple, __u64 now)
{
	struct tuple visit = visit_of(tuple);
	__u64 *until = bpf_map_lookup_elem(&visits, &visit);

	return until && *until > now;
}

static __always_inline void note_visit(const struct tuple *tuple, __u64 now)
{
	struct tuple visit = visit_of(tuple);
	__u64 *known = bpf_map_lookup_elem(&visits, &visit), until = now + settings.client_time;

	if (known)
		*known = until;
	else
		bpf_map_update_elem(&visits, &visit, &until, BPF_ANY);
}

/* The caller releases it. */
static __always_inline struct bpf_sock *find_socket(void *context, const struct tuple *tuple)
{
	struct bpf_sock_tuple ends = {};
	__u32 size = sizeof(ends.ipv4);

	if (tuple->ipv6) {
		__builtin_memcpy(&ends.ipv6, tuple, size = sizeof(ends.ipv6));
	} else {
		ends.ipv4.saddr = tuple->remote[0], ends.ipv4.daddr = tuple->local[0];
		ends.ipv4.sport = tuple->remote_port, ends.ipv4.dport = tuple->local_port;
	}
	if (tuple->protocol == IPPROTO_TCP)
		return bpf_sk_lookup_tcp(context, &ends, size, BPF_F_CURRENT_NETNS, 0);
	return tuple->protocol == IPPROTO_UDP
		   ? bpf_sk_lookup_udp(context, &ends, size, BPF_F_CURRENT_NETNS, 0)
		   : 0;
}

__noinline int offer_for(struct xdp_md *frame, const struct tuple *tuple, __u64 now)
{
	if (!tuple)
		return NOTHING;
	struct bpf_sock *socket = find_socket(frame, tuple);
	enum offer offer = NOTHING;

	if (socket) {
		offer = socket->dst_port ? CONNECTED : LISTENING;
		bpf_sk_release(socket);
	}
	return offer != CONNECTED && find_service(tuple, now) ? ANSWERING : offer;
}
