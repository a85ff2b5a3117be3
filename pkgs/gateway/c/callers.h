/* SPDX-License-Identifier: GPL-2.0-only */
/* What may reach the gateway itself from inside: pings, administrators and DHCP. */
#pragma once

#include "hosts.h"
#include "route.h"

#define DHCP_SERVER 67
/* From the start of the UDP header. */
#define CLIENT_ADDRESS (8 + 12)
#define RELAY_ADDRESS (8 + 24)

enum caller { ADMIN = 1, GATEWAY };

TABLE(callers, LPM_TRIE, BPF_F_NO_PREALLOC, struct prefix, enum caller, 2048);
/* Those that we relay to. */
TABLE(dhcp_servers, HASH, 0, __u32, __u32, 256);

static __always_inline int is_ping(struct frame *f)
{
	return is_icmp(f) && (f->ipv6 ? f->type == ECHO6 || f->type == ECHO6_REPLY
				      : f->type == ECHO || f->type == ECHO_REPLY);
}

static __always_inline int is_dhcp(struct frame *f)
{
	return !f->ipv6 && f->protocol == IPPROTO_UDP && f->words[1] == bpf_htons(DHCP_SERVER);
}

/* The interface by which we would answer an address in a DHCP message, or `unset` if it has none.
 */
static __always_inline int answer_to(struct __sk_buff *skb, __u32 at, int unset)
{
	__be32 address[4] = {}, none[4] = {};

	if (!load(skb, at, address, 4))
		return 0;
	return address[0] ? route(skb, 0, LOOPBACK, none, address) : unset;
}

/* The answer may go to any of three addresses that the client has chosen. */
static __always_inline int is_dhcp_client(struct __sk_buff *skb, struct frame *f)
{
	int in = skb->ifindex;

	return is_dhcp(f) &&
	       (f->destination[0] == -1U || route(skb, 0, in, f->source, f->destination) == HERE) &&
	       answer_to(skb, offsetof(struct iphdr, saddr), in) == in &&
	       answer_to(skb, f->transport + CLIENT_ADDRESS, in) == in &&
	       answer_to(skb, f->transport + RELAY_ADDRESS, in) == in;
}

static __always_inline int is_dhcp_answer(struct __sk_buff *skb, struct frame *f)
{
	if (!is_dhcp(f) || !bpf_map_lookup_elem(&dhcp_servers, f->source))
		return 0;
	int client = answer_to(skb, f->transport + CLIENT_ADDRESS, LOOPBACK);

	return (client == LOOPBACK || lan_at(client)) &&
	       answer_to(skb, f->transport + RELAY_ADDRESS, 0) == HERE;
}

/* Of a packet for this machine, whose source the caller checks. */
static __always_inline int may_call(struct __sk_buff *skb, struct frame *f)
{
	enum caller from = look_up(&callers, f->ipv6, f->source);

	if (is_ping(f) || is_dhcp_answer(skb, f))
		return 1;
	if (from == GATEWAY)
		return f->protocol == IPPROTO_TCP &&
		       look_up(&callers, f->ipv6, f->destination) == ADMIN;
	return from == ADMIN && (f->protocol == IPPROTO_TCP || is_icmp(f) ||
				 (f->protocol == IPPROTO_UDP && !is_dhcp(f)));
}
