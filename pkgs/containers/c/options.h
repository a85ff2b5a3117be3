/* SPDX-License-Identifier: GPL-2.0-only */
/* The hooks of socket options and control messages. */
#pragma once

#include "devices.h"
#include "netlink.h"
#include "policy.h"

enum { NETLINK_ADD_MEMBERSHIP = 1, NETLINK_DROP_MEMBERSHIP, SCM_TIMESTAMPING_PKTINFO = 58 };

#define JOINS_IP                                                                                   \
	(BIT(IP_ADD_MEMBERSHIP) | BIT(IP_ADD_SOURCE_MEMBERSHIP) | BIT(MCAST_JOIN_GROUP) |          \
	 BIT(MCAST_JOIN_SOURCE_GROUP))
#define JOINS_IPV6 (BIT(IPV6_ADD_MEMBERSHIP) | BIT(MCAST_JOIN_GROUP) | BIT(MCAST_JOIN_SOURCE_GROUP))

/* All that a container sends is on eth0 or to itself. Nothing would keep a socket to lo. */
static __always_inline int use_device(int index)
{
	return !index || index == ETH0 ? 0 : index == LO ? -EPERM : -ENODEV;
}

static __always_inline int bind_to_device(struct bpf_sock *sk, int index)
{
	struct note *note = note_of(sk, BPF_SK_STORAGE_GET_F_CREATE);
	int error = note ? use_device(index) : -ENOMEM;

	if (!error)
		note->on_eth0 = index;
	return error;
}

SEC("cgroup_syscall/setsockopt/entry")
int vg_set_option(struct option_call *ctx)
{
	struct bpf_sock *sk = ctx->sk;
	int level = ctx->level, name = ctx->name, *value = ctx->data;
	__u32 zone = SOCKET_ZONE(sk);

	if (!zone)
		return PASS;
	if (level == SOL_NETLINK && sk->family == AF_NETLINK &&
	    (name == NETLINK_ADD_MEMBERSHIP || name == NETLINK_DROP_MEMBERSHIP))
		return ANSWER(0);
	/* Servers clear them. Set, they could name or record a route. */
	if (may_set(level, name) && !(level == SOL_IP && name == IP_OPTIONS && ctx->len))
		return PASS;
	if (level == SOL_SOCKET && name == SO_BINDTODEVICE)
		return ANSWER(bind_to_device(sk, *(char *)value ? index_of(ctx->data) ?: -1 : 0));
	if (level == SOL_SOCKET && name == SO_BINDTOIFINDEX)
		return ANSWER(bind_to_device(sk, *value));
	if ((level == SOL_IP && name == IP_UNICAST_IF) ||
	    (level == SOL_IPV6 && name == IPV6_UNICAST_IF))
		return ANSWER(use_device(bpf_ntohl(*value)));

	refuse(in_zone(zone), 0);
	if (level == SOL_IP ? IN_SET(name, JOINS_IP)
			    : level == SOL_IPV6 && IN_SET(name, JOINS_IPV6))
		return ANSWER(-ENODEV);
	return ANSWER(level == SOL_TCP ? -ENOENT : -EPERM);
}

SEC("cgroup_syscall/getsockopt/entry")
int vg_get_option(struct option_call *ctx)
{
	struct bpf_sock *sk = ctx->sk;
	int level = ctx->level, name = ctx->name, *value = ctx->data;
	struct note *note;

	if (!SOCKET_ZONE(sk))
		return PASS;
	if (!may_get(level, name))
		return ANSWER(name == SO_ORIGINAL_DST ? -ENOENT : -ENOPROTOOPT);
	if (level != SOL_SOCKET ||
	    (name != SO_PROTOCOL && name != SO_BINDTODEVICE && name != SO_BINDTOIFINDEX) ||
	    !(note = note_of(sk, 0)))
		return PASS;

	if (name == SO_PROTOCOL ? sk->family != AF_NETLINK : !note->on_eth0)
		return PASS;
	if (name == SO_BINDTODEVICE)
		write_name(ctx->data, ETH0);
	else
		*value = name == SO_PROTOCOL ? note->protocol : ETH0;
	ctx->len = name == SO_BINDTODEVICE ? sizeof("eth0") : sizeof(*value);
	return ANSWER(0);
}

static __always_inline int is_ipv6_info(int level, int name)
{
	return level == SOL_IPV6 && (name == IPV6_PKTINFO || name == IPV6_2292PKTINFO);
}

SEC("cgroup_syscall/cmsg/entry")
int vg_send_control(struct option_call *ctx)
{
	int level = ctx->level, name = ctx->name;
	__u32 zone = SOCKET_ZONE(ctx->sk);
	struct in6_pktinfo *v6 = ctx->data;
	struct in_pktinfo *v4 = ctx->data;
	struct address source;

	if (!zone)
		return PASS;
	if (level == SOL_IP && name == IP_PKTINFO) {
		source = ipv4(v4->ipi_spec_dst.s_addr);
		if ((__u32)v4->ipi_ifindex > ETH0)
			return ANSWER(-ENODEV);
		if (to_real_source(zone, &source))
			return ANSWER(refuse(in_zone(zone), -ENETUNREACH));
		v4->ipi_ifindex = 0;
		v4->ipi_spec_dst.s_addr = source.words[3];
	} else if (is_ipv6_info(level, name)) {
		source = *(struct address *)&v6->ipi6_addr;
		if ((__u32)v6->ipi6_ifindex > ETH0)
			return ANSWER(-ENODEV);
		if (to_real_source(zone, &source))
			return ANSWER(refuse(in_zone(zone), -EINVAL));
		v6->ipi6_ifindex = 0;
		*(struct address *)&v6->ipi6_addr = source;
	} else if (!may_set(level, name) || (level == SOL_IP && name == IP_RETOPTS)) {
		return ANSWER(refuse(in_zone(zone), -EPERM));
	}
	return PASS;
}

/* Returns the interface that a packet for this real address seems to have come by. */
static __always_inline int show_arrival(__u32 zone, struct address *address)
{
	struct end end = {*address};
	int index = place_of(address).kind == LOOPBACK ? LO : ETH0;

	if (is_this_node(address))
		make_real(&end.address, settings.pool4 + slot_of(zone));
	to_seen(zone, &end);
	*address = end.address;
	return index;
}

SEC("cgroup_syscall/cmsg/exit")
int vg_got_control(struct option_call *ctx)
{
	enum { EXTENDED_ERROR = 16 };
	int level = ctx->level, name = ctx->name;
	__u32 zone = SOCKET_ZONE(ctx->sk), length = ctx->len;
	struct in6_pktinfo *v6 = ctx->data;
	struct in_pktinfo *v4 = ctx->data;

	if (!zone)
		return PASS;
	if (level == SOL_IP && name == IP_PKTINFO) {
		struct address address = ipv4(v4->ipi_addr.s_addr);

		v4->ipi_ifindex = show_arrival(zone, &address);
		v4->ipi_addr.s_addr = v4->ipi_spec_dst.s_addr = address.words[3];
	} else if (is_ipv6_info(level, name)) {
		v6->ipi6_ifindex = show_arrival(zone, (struct address *)&v6->ipi6_addr);
	} else if (level == SOL_IP
		       ? name == IP_ORIGDSTADDR
		       : level == SOL_IPV6 && (name == IPV6_ORIGDSTADDR || name == IPV6_PATHMTU)) {
		show(zone, ctx->data, length);
	} else if (level == SOL_IP ? name == IP_RECVERR
				   : level == SOL_IPV6 && name == IPV6_RECVERR) {
		show(zone, ctx->data + EXTENDED_ERROR, length - EXTENDED_ERROR);
	} else if (level == SOL_SOCKET && name == SCM_TIMESTAMPING_PKTINFO) {
		ctx->ret = -EPERM;
	}
	return PASS;
}
