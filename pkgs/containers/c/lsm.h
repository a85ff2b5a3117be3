/* SPDX-License-Identifier: GPL-2.0-only */
/* The second line. It refuses what the hooks should have rewritten or answered. */
#pragma once

#include "policy.h"
#include "strays.h"
#include <linux/magic.h>
#include <bpf/bpf_tracing.h>

/* Whether one of ours runs at a hook, for this cgroup. */
static __always_inline int in_force(struct cgroup *cgroup, int hook)
{
	enum { SEARCHED = 16 };
	int first = bpf_core_enum_value(enum cgroup_bpf_attach_type, CGROUP_SYSCALL_START);
	struct bpf_prog_array *array = NULL;

	bpf_probe_read_kernel(&array, sizeof(array), &cgroup->bpf.effective[0] + first + hook);
	for (int at = 0; array && at < SEARCHED; at++) {
		struct bpf_prog *program =
		    BPF_CORE_READ(ELEMENT(array->items, struct bpf_prog_array_item, at), prog);
		struct bpf_prog_aux *aux = BPF_CORE_READ(program, aux);
		char name[3] = {};

		if (!program)
			break;
		bpf_probe_read_kernel(name, sizeof(name), aux->name);
		if (name[0] == 'v' && name[1] == 'g' && name[2] == '_')
			return 1;
	}
	return 0;
}

static __always_inline int is_host(const void *net)
{
	return BPF_CORE_READ((struct net *)net, net_cookie) == settings.netns;
}

SEC("lsm/socket_create")
int BPF_PROG(vg_lsm_create, __u32 family, __u32 type, __u32 protocol, int is_kernels)
{
	const struct cred *cred = task()->cred;
	struct container *container;

	if (is_kernels || has_own_network())
		return 0;
	container = current_container();
	/* Without the hook, it would be made where other containers have theirs. */
	if (container && family == AF_NETLINK &&
	    !in_force(task()->cgroups->dfl_cgrp, ENTRY(SOCKET)))
		return refuse(container, -EPERM);
	if (container)
		return may_create(family, type, protocol) ? refuse(container, -EPERM) : 0;
	if (is_stray())
		return family == AF_UNIX ? 0 : -ENETDOWN;
	/* Whoever has such a socket could take the server's port, or answer in its place. */
	return family == AF_NETLINK && protocol == NETLINK_USERSOCK &&
		       is_host(task()->nsproxy->net_ns) &&
		       (cred->user_ns->level || !(cred->cap_effective.val & BIT(CAP_NET_ADMIN)))
		   ? -EPERM
		   : 0;
}

/* Returns 0 unless the call has an address of the socket's own namespace, which is the host's. */
static __always_inline int read_argument(struct end *end, struct sock *sk, void *address,
					 __u32 length)
{
	struct sockaddr_in6 name = {};
	__u32 family = sk->__sk_common.skc_family;

	if ((family != AF_INET && family != AF_INET6) ||
	    sk->__sk_common.skc_net.net->net_cookie != settings.netns)
		return 0;
	bpf_probe_read_kernel(&name, sizeof(name), address);
	return read_end(end, &name, name.sin6_family, length);
}

SEC("lsm/socket_bind")
int BPF_PROG(vg_lsm_bind, struct socket *socket, void *address, __u32 length)
{
	struct sock *sk = socket->sk;
	struct end end = {};

	/* It is bound as it is made, and never to the server's port. */
	if (sk && sk->sk_zone && sk->__sk_common.skc_family == AF_NETLINK) {
		struct netlink_address name = {};

		bpf_probe_read_kernel(&name, sizeof(name), address);
		return name.port < FIRST_PORT ? -EPERM : 0;
	}
	if (!sk || !read_argument(&end, sk, address, length) || is_any(&end.address))
		return 0;

	struct container *container = in_zone(sk->sk_zone);
	struct place place = place_of(&end.address);

	if (!sk->sk_zone)
		return place.kind == OUTSIDE || (place.kind == POOL && !place.slot)
			   ? 0
			   : -EADDRNOTAVAIL;
	return container && is_own(container, place) ? 0 : refuse(container, -EPERM);
}

SEC("lsm/socket_connect")
int BPF_PROG(vg_lsm_connect, struct socket *socket, void *address, __u32 length)
{
	struct sock *sk = socket->sk;
	__u32 zone = sk ? sk->sk_zone : 0;
	struct end to = {};

	if (!zone || !read_argument(&to, sk, address, length))
		return 0;
	to.protocol = plain_protocol(sk->sk_protocol);
	return reach(zone, &to, to.protocol == IPPROTO_TCP) ? refuse(in_zone(zone), -EPERM) : 0;
}

SEC("lsm/netlink_send")
int BPF_PROG(vg_lsm_netlink, struct sock *sk)
{
	if (sk->sk_zone && !in_force(sk->sk_cgrp_data.cgroup, ENTRY(SENDMSG)))
		return refuse(in_zone(sk->sk_zone), -EPERM);
	return 0;
}

SEC("lsm/socket_setsockopt")
int BPF_PROG(vg_lsm_set, struct socket *socket, int level, int name)
{
	struct sock *sk = socket->sk;
	__u32 zone = sk ? sk->sk_zone : 0;

	if (zone && !may_set(level, name))
		return refuse(in_zone(zone), -EPERM);
	return 0;
}

SEC("lsm/socket_getsockopt")
int BPF_PROG(vg_lsm_get, struct socket *socket, int level, int name)
{
	struct sock *sk = socket->sk;
	__u32 zone = sk ? sk->sk_zone : 0;

	if (zone && !may_get(level, name))
		return refuse(in_zone(zone), -EPERM);
	return 0;
}

/* The LSM runs before the hook here, so it can only see that the hook will. */
static __always_inline int judge_ioctl(struct file *file, __u32 command)
{
	if (!is_network_ioctl(command) || file->f_inode->i_sb->s_magic != SOCKFS_MAGIC)
		return 0;

	struct sock *sk = BPF_CORE_READ((struct socket *)file->private_data, sk);
	__u32 zone = BPF_CORE_READ(sk, sk_zone);

	if (!zone || in_force(BPF_CORE_READ(sk, sk_cgrp_data.cgroup), ENTRY(IOCTL)))
		return 0;
	return refuse(in_zone(zone), -EPERM);
}

SEC("lsm/file_ioctl")
int BPF_PROG(vg_lsm_ioctl, struct file *file, __u32 command)
{
	return judge_ioctl(file, command);
}

SEC("lsm/file_ioctl_compat")
int BPF_PROG(vg_lsm_ioctl32, struct file *file, __u32 command)
{
	return judge_ioctl(file, command);
}

/* `podman exec --privileged` grants them without asking the OCI hook. */
SEC("lsm/capable")
int BPF_PROG(vg_lsm_capable, const struct cred *cred, struct user_namespace *over, int capability)
{
	if ((capability == CAP_NET_ADMIN || capability == CAP_NET_RAW) && !over->level &&
	    current_container())
		return -EPERM;
	return 0;
}

/* The folders whose entries belong to a network namespace, and those entries. */
static __always_inline int is_host_sysfs(struct inode *inode)
{
	enum { KERNFS_NS = 0x20 };
	struct kernfs_node *node = inode->i_private;

	return (BPF_CORE_READ(node, flags) & KERNFS_NS || BPF_CORE_READ(node, ns)) &&
	       is_host(BPF_CORE_READ((struct kernfs_super_info *)inode->i_sb->s_fs_info, ns));
}

SEC("lsm/inode_permission")
int BPF_PROG(vg_lsm_files, struct inode *inode, int mask)
{
	enum { MAY_WRITE = 2 };
	unsigned long magic = inode->i_sb->s_magic;
	struct container *container;

	if (magic == CGROUP2_SUPER_MAGIC && mask & MAY_WRITE && is_trespassing(inode))
		return -EACCES;
	/* A runtime cannot mount sysfs within a user namespace, and passes the host's on instead.
	 */
	if (magic == SYSFS_MAGIC && (container = current_container()) && is_host_sysfs(inode))
		return refuse(container, -EACCES);
	return 0;
}
