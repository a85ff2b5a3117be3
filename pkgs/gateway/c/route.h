/* SPDX-License-Identifier: GPL-2.0-only */
/* Asking the kernel where a packet would go. */
#pragma once

#include "settings.h"

#define AF_INET 2
#define AF_INET6 10
#define LOOPBACK 1
/* In place of an interface: for this machine, or with no route. */
#define HERE (-1)
/* BPF_FIB_LOOKUP_SKIP_NEIGH, which older headers lack. */
#define SKIP_NEIGHBOUR 4

/* The interface by which a packet that came by `in` would leave, or HERE, or 0. */
static __always_inline int route(struct __sk_buff *skb, int ipv6, __u32 in, __be32 *from,
				 __be32 *to)
{
	struct bpf_fib_lookup lookup = {.family = ipv6 ? AF_INET6 : AF_INET, .ifindex = in};

	__builtin_memcpy(lookup.ipv6_src, from, 16);
	__builtin_memcpy(lookup.ipv6_dst, to, 16);
	/* With no length, the lookup would refuse what is too big, which needs its ICMP error. */
	lookup.tot_len = 1;
	switch (bpf_fib_lookup(skb, &lookup, sizeof(lookup), SKIP_NEIGHBOUR)) {
	case BPF_FIB_LKUP_RET_SUCCESS:
		return lookup.ifindex;
	case BPF_FIB_LKUP_RET_NOT_FWDED:
		return HERE;
	}
	return 0;
}

static __always_inline struct lan_link *lan_at(__u32 interface)
{
	return bpf_map_lookup_elem(&lans, &interface);
}
