/* SPDX-License-Identifier: GPL-2.0-only */
/* The agent's settings, and what it records of each container. */
#pragma once

#include "bucket.h"
#include "constants.h"
#include "kernel.h"

enum { LO = 1, ETH0 };

/* IPv4 addresses are kept mapped. */
struct address {
	__be32 words[4];
};

struct prefix {
	struct address network, mask;
};

struct settings {
	/* The cookie of the host's network namespace. */
	__u64 netns;
	/* Bit n allows family n, besides those that are isolated. */
	__u64 families;
	struct limit requests;
	__u32 netns_inode, slots;
	__u32 pool4;
	__be32 pool6[3];
	__u32 netlink_port, timeout_ms, resolver_port, unprivileged_port, mtu;
	/* In a cluster, this host's number. It has the slots that begin with those bits. */
	__u32 node, node_bits;
	/* Every node gives each of its slots 1 << port_bits ports, of port_count in all. */
	__u32 first_port, port_count, port_bits;
	__u32 overlay_port, takes_shortcuts, has_pods;
	/* Whether the nodes talk through WireGuard, and their addresses there: a /16 and a /96. */
	__u32 is_sealed, inner4;
	__be32 inner6[3];
	__u32 guarded_count;
	struct prefix guarded[GUARDED];
};

const volatile struct settings settings;

/* What the agent has last seen of the host. */
struct facts {
	/* The inode of the containers' network namespace, and the index of WireGuard's device. */
	__u32 empty_netns, tunnel;
	/* How much of connection tracking is the tenants'. */
	__u32 room;
};

struct counts {
	__u64 packets, bytes;
};

/* Stored across upgrades of the agent. A new layout needs a new version in the pins' names. */
struct container {
	__u32 zone, running;
	/* A tenant with its subnets. It is 0 in a free slot. */
	__u64 network;
	/* Whose rules apply. */
	__u64 member, tenant;
	__u32 subnet4, mask4;
	__be32 subnet6[2];
	/* Its place in both subnets. */
	__u32 number;
	/* The UTS namespace in which it goes by `hostname`, or 0. */
	__u32 uts;
	/* By interface, from LO. */
	struct counts sent[2], received[2];
	__u64 refused, throttled;
	struct bucket requests;
	__u8 hostname[72];
	/* What that replaces, until the container renames itself. If empty, any name. */
	__u8 hidden_name[72];
	/* Only the agent reads the rest. */
	__u64 cgroup, since, pid_started;
	__u32 pid, reserved;
	__u8 tenant_name[64], name[64], id[ID_SIZE], cgroup_path[PATH_SIZE];
};

struct rule {
	struct address network, mask;
	__u16 first_port, last_port;
	/* 0 is any. Both kinds of ICMP are 1. */
	__u8 protocol;
	__u8 allow, to_host;
	/* Whether its network lies within a guarded one. */
	__u8 is_explicit;
};

struct rules {
	__u32 count;
	struct rule list[MAX_RULES];
};

struct membership {
	__u64 network;
	__u32 number, reserved;
};

/* Who has sent to the netlink server from a port. */
struct caller {
	__u32 zone, protocol, port;
};

/* What a socket's owner believes of it. */
struct note {
	__u32 protocol, real_port, port, groups;
	/* The number that a datagram socket has dialled, if it is a neighbour's. */
	__u32 peer;
	__u32 on_eth0;
	/* Whether a stream has dialled by the fast path. */
	__u32 is_shortcut;
};

TABLE(containers, ARRAY, 0, __u32, struct container, 1);
/* A container's cgroup has its slot. The top cgroups that have containers below them have 0. */
TABLE(cgroups, HASH, 0, __u64, __u32, 1);
TABLE(members, HASH, 0, struct membership, __u32, 1);
TABLE(policies, HASH, BPF_F_NO_PREALLOC, __u64, struct rules, 1);
TABLE(callers, LRU_HASH, 0, __u32, struct caller, 8192);
TABLE(notes, SK_STORAGE, BPF_F_NO_PREALLOC, int, struct note, 0);
TABLE(serial, ARRAY, 0, __u32, __u64, 1);
TABLE(facts, ARRAY, 0, __u32, struct facts, 1);

static __always_inline struct facts known(void)
{
	struct facts *found = bpf_map_lookup_elem(&facts, &(__u32){0});

	return found ? *found : (struct facts){};
}

static __always_inline __u32 slot_of(__u32 zone)
{
	return zone & ((1 << SLOT_BITS) - 1);
}

static __always_inline struct container *in_slot(__u32 slot)
{
	return bpf_map_lookup_elem(&containers, &slot);
}

static __always_inline int is_remote(__u32 slot)
{
	return settings.node && slot && slot >> settings.node_bits != settings.node;
}

/* A pod sees its real IPv4 address, since that is where its kubelet probes it. */
static __always_inline int is_pod(const struct container *container)
{
	return container->subnet4 == settings.pool4;
}

/* A socket from an earlier run of the slot belongs to nobody. */
static __always_inline struct container *in_zone(__u32 zone)
{
	struct container *container = zone ? in_slot(slot_of(zone)) : NULL;

	return container && container->zone == zone ? container : NULL;
}

/* Returns 0 for one of the host's tasks, mostly after one lookup. */
__noinline int current_slot(void)
{
	for (int level = 1; level <= LEVELS; level++) {
		__u64 id = bpf_get_current_ancestor_cgroup_id(level);
		__u32 *slot = bpf_map_lookup_elem(&cgroups, &id);

		if (slot && *slot)
			return *slot;
		if (!id || (level == 1 && !slot))
			break;
	}
	return 0;
}

static __always_inline struct container *current_container(void)
{
	__u32 slot = current_slot();

	return slot ? in_slot(slot) : NULL;
}

/* A container can make a network namespace only below a user namespace. It is left alone there. */
static __always_inline int has_own_network(void)
{
	return task()->nsproxy->net_ns->user_ns->level;
}

/* Counts a refusal. */
static __always_inline int refuse(struct container *container, int result)
{
	if (container)
		__sync_fetch_and_add(&container->refused, 1);
	return result;
}

/* Netlink and DNS requests share one limit. */
static __always_inline int may_ask_agent(struct container *container)
{
	if (admit(&container->requests, &settings.requests, 0, bpf_ktime_get_ns()))
		return 1;
	__sync_fetch_and_add(&container->throttled, 1);
	return 0;
}
