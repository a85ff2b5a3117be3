/* SPDX-License-Identifier: GPL-2.0-only */
/* Each CPU holds what one busy connection has paid ahead, so that its packets need no lookup. */
#pragma once

#include "tables.h"

struct favourite {
	struct tuple tuple;
	/* In jiffies, which cost no call. The coarse clock moves with them. */
	__u64 tick;
	__s32 packets, bytes;
};

TABLE(favourites, PERCPU_ARRAY, 0, __u32, struct favourite, 1);

static __always_inline struct favourite *favourite(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&favourites, &zero);
}

static __always_inline int covers(const struct favourite *held, __s32 bytes)
{
	return held->packets > 0 && held->bytes >= bytes && held->tick == bpf_jiffies64();
}

static __always_inline int is_favoured(const struct packet *p, __s32 bytes)
{
	struct favourite *held = favourite();
	__u64 differs = 0;

	if ((p->tcp_flags & (SYN | ACK)) != ACK || !held || !covers(held, bytes))
		return 0;
	for (int word = 0; word < sizeof(held->tuple) / 8; word++)
		differs |= ((__u64 *)&held->tuple)[word] ^ ((__u64 *)&p->tuple)[word];
	if (differs)
		return 0;
	held->packets--;
	held->bytes -= bytes;
	return 1;
}

/* Returns the place if it is free, or can be freed by giving its connection back what is left. */
static __always_inline struct favourite *vacate(__s32 bytes)
{
	struct favourite *held = favourite();

	if (!held || covers(held, bytes))
		return 0;
	struct flow *last =
	    held->packets || held->bytes ? bpf_map_lookup_elem(&flows, &held->tuple) : 0;

	/* Adding them would let a flow on two CPUs save up for a burst. */
	if (last && last->packets_paid < held->packets)
		last->packets_paid = held->packets;
	if (last && last->bytes_paid < held->bytes)
		last->bytes_paid = held->bytes;
	held->packets = held->bytes = 0;
	return held;
}

/* For a flow that has passed every check in this tick. */
static __always_inline void favour(struct favourite *place, struct flow *flow,
				   const struct tuple *tuple)
{
	*place = (struct favourite){*tuple, bpf_jiffies64(), flow->packets_paid, flow->bytes_paid};
	flow->packets_paid = flow->bytes_paid = 0;
}
