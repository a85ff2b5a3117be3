/* SPDX-License-Identifier: GPL-2.0-only */
/* The hooks of calls that make a socket, or take or return an address. */
#pragma once

#include "fences.h"
#include "netlink.h"
#include "policy.h"
#include "services.h"
#include "shortcuts.h"

static __always_inline int is_inet(const struct bpf_sock *sk)
{
	__u32 family = sk->family;

	return family == AF_INET || family == AF_INET6;
}

/* This alone gives a container a network. One program sets both, so no socket lacks its zone. */
SEC("cgroup_syscall/socket/entry")
int vg_socket(struct socket_call *ctx)
{
	struct container *container = current_container();
	__u32 family = ctx->family;
	int error;

	if (!container || has_own_network())
		return PASS;
	ctx->zone = container->zone;
	if (family == AF_INET || family == AF_INET6 || family == AF_NETLINK || family == AF_VSOCK)
		ctx->netns = settings.netns_inode;
	if (family == AF_NETLINK)
		return netlink_create(ctx);
	error = may_create(family, ctx->type, ctx->protocol);
	return error ? ANSWER(refuse(container, error)) : PASS;
}

static __always_inline int furnish(struct socket_call *ctx)
{
	struct bpf_sock *sk = ctx->sk;

	if (!sk || !ctx->zone)
		return PASS;
	/* Only datagrams carry addresses. */
	if (sk->type == SOCK_STREAM || sk->family == AF_UNIX)
		ctx->skip = BIT(CALL_SENDMSG) | BIT(CALL_RECVMSG);
	if (sk->family == AF_NETLINK)
		netlink_created(ctx, sk);
	return PASS;
}

SEC("cgroup_syscall/socket/exit")
int vg_socket_made(struct socket_call *ctx)
{
	return furnish(ctx);
}

SEC("cgroup_syscall/socketpair/exit")
int vg_pair_made(struct socket_call *ctx)
{
	struct container *container = current_container();

	if (container && !has_own_network())
		ctx->zone = container->zone;
	return furnish(ctx);
}

SEC("cgroup_syscall/bind/entry")
int vg_bind(struct address_call *ctx)
{
	struct bpf_sock *sk = ctx->sk;
	__u32 zone = SOCKET_ZONE(sk), family = family_of(ctx->addr);
	struct end end = {};
	int error;

	if (zone && sk->family == AF_NETLINK)
		return netlink_bind(ctx, sk);
	if (!zone || !is_inet(sk) || !read_end(&end, ctx->addr, family, ctx->addrlen))
		return PASS;
	error = to_real_source(zone, &end.address);
	if (error)
		return ANSWER(error);
	write_end(&end, ctx->addr, family);
	return PASS;
}

/* The host's threshold is for the host's ports. A result of 3 waives the capability. */
static __always_inline int waive_privilege(struct bpf_sock_addr *ctx)
{
	return SOCKET_ZONE(ctx->sk) && bpf_ntohs(ctx->user_port) >= settings.unprivileged_port ? 3
											       : 1;
}

SEC("cgroup/bind4")
int vg_low_port4(struct bpf_sock_addr *ctx)
{
	return waive_privilege(ctx);
}

SEC("cgroup/bind6")
int vg_low_port6(struct bpf_sock_addr *ctx)
{
	return waive_privilege(ctx);
}

/* Makes the call's destination real. Returns as to_real_peer() does. */
static __always_inline int dial(struct address_call *ctx, struct bpf_sock *sk, __u32 family,
				struct end *to)
{
	struct address source = bound_address(sk);
	enum kind from = place_of(&source).kind;
	__u32 zone = SOCKET_ZONE(sk);
	int number;

	to->protocol = plain_protocol(sk->protocol);
	number = to_backend(sk, zone, to);
	if (number)
		return number;
	/* To the kernel, 0.0.0.0 is the socket's own address if it has one. */
	if (is_any(&to->address) && is_ipv4(&to->address) && is_ipv4(&source) && from != OUTSIDE)
		to->address = source;
	else
		number = to_real_peer(zone, to);
	if (number < 0)
		return number;

	struct place place = place_of(&to->address);

	if (from == LOOPBACK && (place.kind == OUTSIDE || place.slot != slot_of(zone)))
		return is_ipv4(&to->address) ? -EINVAL : -ENETUNREACH;
	write_end(to, ctx->addr, family);
	return number;
}

SEC("cgroup_syscall/connect/entry")
int vg_connect(struct address_call *ctx)
{
	struct bpf_sock *sk = ctx->sk;
	__u32 zone = SOCKET_ZONE(sk), family = family_of(ctx->addr);
	struct end to = {};
	struct note *note;
	int number, error;

	if (zone && sk->family == AF_NETLINK)
		return netlink_connect(ctx);
	if (!zone || !is_inet(sk) || !read_end(&to, ctx->addr, family, ctx->addrlen))
		return PASS;

	number = dial(ctx, sk, family, &to);
	/* A datagram socket may connect in order to answer, which only the guard can tell. */
	error = number < 0 ? number : reach(zone, &to, sk->type == SOCK_STREAM);
	/* The guard would only let it time out. */
	if (!error && sk->type == SOCK_STREAM && !may_talk(zone, EGRESS, 0, &to))
		error = -EHOSTUNREACH;
	if (error)
		return ANSWER(refuse(in_zone(zone), error));
	if (sk->type == SOCK_DGRAM &&
	    (note = note_of(sk, number ? BPF_SK_STORAGE_GET_F_CREATE : 0)))
		note->peer = number;
	return PASS;
}

/* The number that it dialled may since have moved to another slot. */
static __always_inline int peer_is_there(struct bpf_sock *sk, __u32 zone)
{
	struct container *container = in_zone(zone), *other;
	struct note *note = note_of(sk, 0);

	if (!container || !note || !note->peer || sk->state == TCP_CLOSE)
		return 1;
	other =
	    in_slot(bpf_ntohl(sk->family == AF_INET ? FIELD(sk->dst_ip4) : FIELD(sk->dst_ip6[3])) -
		    settings.pool4);
	return other && other->running && other->network == container->network &&
	       other->number == note->peer;
}

SEC("cgroup_syscall/sendmsg/entry")
int vg_send(struct address_call *ctx)
{
	struct bpf_sock *sk = ctx->sk;
	__u32 zone = SOCKET_ZONE(sk), family;
	struct end to = {};
	int number;

	/* A stream's address matters only to fast open, which runs the hook of connect. */
	if (!zone || sk->type == SOCK_STREAM)
		return PASS;
	if (sk->family == AF_NETLINK)
		return netlink_send(ctx, sk, zone);
	if (!is_inet(sk))
		return PASS;

	family = family_of(ctx->addr);
	if (family == AF_UNSPEC && sk->family == AF_INET)
		family = AF_INET;
	if (!read_end(&to, ctx->addr, family, ctx->addrlen))
		return peer_is_there(sk, zone) ? PASS : ANSWER(-EHOSTUNREACH);
	number = dial(ctx, sk, family, &to);
	if (number > 0) {
		number = reach(zone, &to, 1);
		if (settings.node && !sk->src_port)
			ctx->port = suggested_port(zone, to);
	}
	return number < 0 ? ANSWER(refuse(in_zone(zone), number)) : PASS;
}

/* The guard can only drop, which the kernel reports as EPERM. */
SEC("cgroup_syscall/sendmsg/exit")
int vg_sent(struct address_call *ctx)
{
	if (ctx->ret == -EPERM && SOCKET_ZONE(ctx->sk) && is_inet(ctx->sk))
		ctx->ret = -ENETUNREACH;
	return PASS;
}

SEC("cgroup_syscall/source/entry")
int vg_source(struct address_call *ctx)
{
	struct container *container = in_zone(SOCKET_ZONE(ctx->sk));
	__u32 family = family_of(ctx->addr);
	struct end end = {};

	if (!container || !read_end(&end, ctx->addr, family, ctx->addrlen))
		return PASS;

	struct note *note = settings.node ? note_of(ctx->sk, 0) : NULL;
	struct address *node =
	    note && note->is_shortcut ? node_address(settings.node, &end.address) : NULL;

	if (node)
		end.address = *node;
	else
		make_real(&end.address, place_of(&end.address).kind == LOOPBACK
					    ? real_loopback(container, 1)
					    : real_address(container));
	write_end(&end, ctx->addr, family);
	return ANSWER(0);
}

static __always_inline int show_peer(struct address_call *ctx)
{
	__u32 zone = ctx->addrlen ? SOCKET_ZONE(ctx->sk) : 0;

	if (zone && family_of(ctx->addr) == AF_NETLINK) {
		netlink_received(ctx->addr);
	} else if (zone) {
		show(zone, ctx->addr, ctx->addrlen);
		show_service(ctx->sk, ctx->addr, ctx->addrlen);
	}
	return PASS;
}

SEC("cgroup_syscall/accept/exit")
int vg_accepted(struct address_call *ctx)
{
	return show_peer(ctx);
}

SEC("cgroup_syscall/recvmsg/exit")
int vg_received(struct address_call *ctx)
{
	return show_peer(ctx);
}

SEC("cgroup_syscall/getpeername/exit")
int vg_peer_name(struct address_call *ctx)
{
	return show_peer(ctx);
}

SEC("cgroup_syscall/getsockname/exit")
int vg_own_name(struct address_call *ctx)
{
	struct bpf_sock *sk = ctx->sk;
	__u32 zone = SOCKET_ZONE(sk);

	if (zone && family_of(ctx->addr) == AF_NETLINK)
		netlink_name(ctx->addr, sk);
	else if (zone)
		show(zone, ctx->addr, ctx->addrlen);
	return PASS;
}
