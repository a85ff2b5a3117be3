/* SPDX-License-Identifier: GPL-2.0-only */
/* Kubernetes' NetworkPolicies. Each node judges what its own pods send and what they are sent. */
#pragma once

#include "places.h"

enum { INGRESS, EGRESS };
enum { TALKS = 2048, TALK_SECONDS = 120 };

struct permit {
	/* A set in `peers`. */
	__u32 set[2];
	__u16 first_port, last_port;
	/* 0 is any. */
	__u16 protocol, direction;
};

struct fence {
	__u32 count;
	/* By direction: whether some policy selects the pod. */
	__u16 is_closed[2];
	struct permit list[MAX_PERMITS];
};

struct peer {
	/* Of what follows. */
	__u32 bits;
	__u32 set[2];
	struct address address;
};

struct talk {
	__u64 ends, time;
};

/* Datagrams between pods are not tracked, so each pod has a table of its own for its answers. */
struct talks {
	struct talk list[TALKS];
};

/* Both by zone. A pod with no fence has no network. */
TABLE(fences, HASH, BPF_F_NO_PREALLOC, __u32, struct fence, 1);
TABLE(talks, HASH, BPF_F_NO_PREALLOC, __u32, struct talks, 1);
TABLE(peers, LPM_TRIE, BPF_F_NO_PREALLOC, struct peer, __u32, 1 << 20);

/* `other` is the peer's address, with the port that was dialled. */
__noinline int is_permitted(const struct fence *fence, __u32 direction, const struct end *other)
{
	if (!fence || !other)
		return 0;

	struct peer peer = {8 * (sizeof(peer) - sizeof(peer.bits)), {}, other->address};

	for (__u32 at = 0; at < MAX_PERMITS && at < fence->count; at++) {
		const struct permit *permit = &fence->list[at];

		if (permit->direction != direction || other->port < permit->first_port ||
		    other->port > permit->last_port ||
		    (permit->protocol && permit->protocol != other->protocol))
			continue;
		peer.set[0] = permit->set[0], peer.set[1] = permit->set[1];
		if (bpf_map_lookup_elem(&peers, &peer))
			return 1;
	}
	return 0;
}

/* Returns whether it is known, which `is_allowed` makes it. Each can be in one of two places. */
__noinline int recall(__u32 zone, __u64 ends, int is_allowed)
{
	struct talks *all = bpf_map_lookup_elem(&talks, &zone);
	__u64 now = bpf_ktime_get_ns(), at = ends * 0x9e3779b97f4a7c15 >> 40;

	if (!all)
		return 0;
	barrier_var(at);

	struct talk *talk = &all->list[at & (TALKS - 2)], *other = talk + 1;

	if (other->ends == ends || (talk->ends != ends && other->time < talk->time))
		talk = other;
	if (!is_allowed &&
	    (talk->ends != ends || (__s64)(now - talk->time) > (__s64)(TALK_SECONDS * SECOND)))
		return 0;
	*talk = (struct talk){ends, now};
	return 1;
}

/* For what may begin a conversation with a real address. A container that is no pod always may. */
__noinline int may_talk(__u32 zone, __u32 direction, __u32 own_port, const struct end *peer)
{
	struct container *pod = settings.has_pods ? in_zone(zone) : NULL;

	if (!pod || !peer || !is_pod(pod))
		return 1;

	struct fence *fence = bpf_map_lookup_elem(&fences, &zone);
	struct place place = place_of(&peer->address);
	struct end other = *peer;

	/* Kubernetes lets a pod reach itself, and its node probe it. */
	if (is_own(pod, place) || (direction == INGRESS && is_gateway(place)))
		return 1;
	if (!fence)
		return 0;
	/* Kubernetes knows a pod by its IPv4 address alone. */
	if (place.kind == POOL)
		other.address = ipv4(peer->address.words[3]);
	if (direction == INGRESS && other.protocol != IPPROTO_ICMP)
		other.port = own_port;

	int is_allowed =
	    !fence->is_closed[direction == EGRESS] || is_permitted(fence, direction, &other);
	__u64 ends = (__u64)place.slot << 33 | (__u64)own_port << 17 | (__u64)peer->port << 1;

	if (peer->protocol != IPPROTO_UDP || place.kind != POOL || !place.slot)
		return is_allowed;
	if (!is_allowed)
		return recall(zone, ends | (direction == INGRESS), 0);
	if (fence->is_closed[direction != EGRESS])
		recall(zone, ends | (direction == EGRESS), 1);
	return 1;
}
