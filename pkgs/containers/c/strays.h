/* SPDX-License-Identifier: GPL-2.0-only */
/* Processes in the empty namespace that are in no container's cgroup.
 *
 * They have no network by construction. These checks keep them from each other, and from becoming
 * some container.
 */
#pragma once

#include "tables.h"
#include <bpf/bpf_tracing.h>

static __always_inline int is_empty_netns(const struct net *net)
{
	return BPF_CORE_READ(net, ns.inum) == known().empty_netns;
}

/* Of a task that is no container's. A runtime may look into the namespace from outside. */
static __always_inline int is_stray(void)
{
	return task()->thread_pid->level && is_empty_netns(task()->nsproxy->net_ns);
}

/* The container that has the cgroup of this file or folder, or 0. */
static __always_inline __u32 owner_of(struct inode *inode)
{
	enum { KERNFS_DIR = 1 };
	struct kernfs_node *node = inode->i_private;

	if (!(BPF_CORE_READ(node, flags) & KERNFS_DIR))
		node = BPF_CORE_READ(node, parent);

	struct cgroup *cgroup = BPF_CORE_READ(node, priv), *above;

	for (int level = 1; level <= LEVELS && level <= BPF_CORE_READ(cgroup, level); level++) {
		bpf_probe_read_kernel(&above, sizeof(above),
				      (void *)cgroup +
					  bpf_core_field_offset(struct cgroup, ancestors) +
					  level * sizeof(above));

		__u64 id = BPF_CORE_READ(above, kn, id);
		__u32 *slot = bpf_map_lookup_elem(&cgroups, &id);

		if (slot && *slot)
			return *slot;
	}
	return 0;
}

/* CLONE_INTO_CGROUP asks only for the right to write, so a read-only mount does not stop it. */
static __always_inline int is_trespassing(struct inode *inode)
{
	if (!task()->thread_pid->level)
		return 0;

	__u32 own = current_slot();

	/* One that is nobody's may be about to become a container's. */
	return owner_of(inode) != own || (!own && is_stray());
}

/* They all have zone 0, and so would share its abstract names. */
static __always_inline int judge_unix(struct sock *sk, struct sock *other)
{
	if (!sk || !other || other->sk_zone || !is_empty_netns(other->__sk_common.skc_net.net))
		return 0;

	struct unix_address *name = BPF_CORE_READ((struct unix_sock *)other, addr);
	char first = 1;

	if (name)
		bpf_core_read(&first, 1, &name->name[0].sun_path);
	return first || BPF_CORE_READ((struct unix_sock *)sk, peer) == other ? 0 : -ECONNREFUSED;
}

SEC("lsm/unix_stream_connect")
int BPF_PROG(vg_lsm_stream, struct sock *sk, struct sock *other)
{
	return judge_unix(sk, other);
}

SEC("lsm/unix_may_send")
int BPF_PROG(vg_lsm_datagram, struct socket *socket, struct socket *other)
{
	return judge_unix(socket->sk, other->sk);
}
