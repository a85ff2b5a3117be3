/* SPDX-License-Identifier: GPL-2.0-only */
/* What a container may make and reach. Both lines of defence ask here. */
#pragma once

#include "addresses.h"

enum { NO_RULE = -1 };

static __always_inline __u32 differs(const struct address *address,
				     const volatile struct address *network,
				     const volatile struct address *mask)
{
	__u32 bits = 0;

	for (int word = 0; word < 4; word++)
		bits |= (address->words[word] ^ network->words[word]) & mask->words[word];
	return bits;
}

/* Link-local addresses, and those at which clouds hand out a machine's credentials. */
__noinline int is_guarded(const struct address *address)
{
	for (__u32 at = 0; address && at < GUARDED && at < settings.guarded_count; at++)
		if (!differs(address, &settings.guarded[at].network, &settings.guarded[at].mask))
			return 1;
	return 0;
}

/* What the first rule that matches says. */
__noinline int first_match(__u64 owner, int to_host, const struct end *to)
{
	struct rules *rules = bpf_map_lookup_elem(&policies, &owner);

	if (!rules || !to)
		return NO_RULE;

	__u32 is_wary = !to_host && is_guarded(&to->address);

	for (__u32 at = 0; at < MAX_RULES && at < rules->count; at++) {
		struct rule *rule = &rules->list[at];

		if (differs(&to->address, &rule->network, &rule->mask) | (rule->to_host ^ to_host) |
		    (is_wary & rule->allow & ~rule->is_explicit))
			continue;
		/* ::/0 holds the mapped addresses too, but does not mean them. */
		if (!to_host && is_ipv4(&to->address) != is_ipv4(&rule->network))
			continue;
		if ((!rule->protocol || rule->protocol == to->protocol) &&
		    to->port >= rule->first_port && to->port <= rule->last_port)
			return rule->allow;
	}
	return NO_RULE;
}

static __always_inline int is_declared(struct container *container, int to_host,
				       const struct end *to)
{
	int verdict = first_match(container->member, to_host, to);

	return (verdict == NO_RULE ? first_match(container->tenant, to_host, to) : verdict) == 1;
}

/* Whether it may send to a real address. `opens` is false within a conversation. */
__noinline int reach(__u32 zone, const struct end *to, int opens)
{
	struct container *container = in_zone(zone), *other;

	if (!container || !to)
		return -ENETDOWN;

	struct place place = place_of(&to->address);

	if (is_own(container, place))
		return 0;
	/* A pod answers the node that has passed a client on to its node port. */
	if (place.kind == LOOPBACK || is_special(&to->address) ||
	    (is_inner(&to->address) && (opens || !is_pod(container))))
		return -ENETUNREACH;
	if (place.kind == OUTSIDE)
		return !is_between_nodes(to) && (!opens || is_declared(container, 0, to))
			   ? 0
			   : -ENETUNREACH;
	if (!place.slot)
		return !opens || to->protocol == IPPROTO_ICMP ||
			       to->port == settings.resolver_port || is_declared(container, 1, to)
			   ? 0
			   : -ECONNREFUSED;
	other = in_slot(place.slot);
	return other && other->network == container->network && (other->running || !opens)
		   ? 0
		   : -EHOSTUNREACH;
}

static __always_inline int is_extra_family(__u32 family)
{
	return family < 64 && settings.families >> family & 1;
}

/* The errors are those of a kernel that lacks the protocol, or of a missing capability. */
static __always_inline int may_create(__u32 family, __u32 type, __u32 protocol)
{
	__u32 ping = family == AF_INET ? IPPROTO_ICMP : IPPROTO_ICMPV6;

	if (family == AF_UNIX || is_extra_family(family))
		return 0;
	if (family == AF_NETLINK)
		return protocol == NETLINK_USERSOCK ? 0 : -EPROTONOSUPPORT;
	if (family != AF_INET && family != AF_INET6)
		return family == AF_PACKET ? -EPERM : -EAFNOSUPPORT;
	if (type == SOCK_STREAM)
		return !protocol || protocol == IPPROTO_TCP ? 0 : -EPROTONOSUPPORT;
	if (type == SOCK_DGRAM)
		return !protocol || protocol == IPPROTO_UDP || protocol == ping ? 0
										: -EPROTONOSUPPORT;
	return type == SOCK_RAW || type == SOCK_PACKET ? -EPERM : -ESOCKTNOSUPPORT;
}

enum { SOL_TCP = 6, SOL_UDP = 17, SOL_IPV6 = 41, SOL_UDPLITE = 136, SOL_NETLINK = 270 };
enum { SO_BINDTODEVICE = 25, SO_MARK = 36, SO_PROTOCOL = 38, SO_BINDTOIFINDEX = 62 };
enum { TCP_ULP = 31, UDP_ENCAP = 100, SO_ORIGINAL_DST = 80 };

#define BIT(number) (1ULL << ((number)&63))
#define IN_SET(number, set) ((__u32)(number) < 64 && (set)&BIT(number))

/* Options that name no device, address or route. At these two levels, any other may. */
#define PLAIN_IP                                                                                   \
	(BIT(IP_TOS) | BIT(IP_TTL) | BIT(IP_OPTIONS) | BIT(IP_RECVOPTS) | BIT(IP_RETOPTS) |        \
	 BIT(IP_PKTINFO) | BIT(IP_MTU_DISCOVER) | BIT(IP_RECVERR) | BIT(IP_RECVTTL) |              \
	 BIT(IP_RECVTOS) | BIT(IP_FREEBIND) | BIT(IP_RECVORIGDSTADDR) | BIT(IP_MINTTL) |           \
	 BIT(IP_CHECKSUM) | BIT(IP_BIND_ADDRESS_NO_PORT) | BIT(IP_RECVFRAGSIZE) |                  \
	 BIT(IP_RECVERR_RFC4884) | BIT(IP_MULTICAST_TTL) | BIT(IP_MULTICAST_LOOP) |                \
	 BIT(IP_MULTICAST_ALL) | BIT(LOCAL_PORT_RANGE))
#define PLAIN_IPV6                                                                                 \
	(BIT(IPV6_ADDRFORM) | BIT(IPV6_2292PKTINFO) | BIT(IPV6_2292HOPLIMIT) |                     \
	 BIT(IPV6_FLOWINFO) | BIT(IPV6_UNICAST_HOPS) | BIT(IPV6_MULTICAST_HOPS) |                  \
	 BIT(IPV6_MULTICAST_LOOP) | BIT(IPV6_MTU_DISCOVER) | BIT(IPV6_MTU) | BIT(IPV6_RECVERR) |   \
	 BIT(IPV6_V6ONLY) | BIT(IPV6_MULTICAST_ALL) | BIT(IPV6_RECVERR_RFC4884) |                  \
	 BIT(IPV6_FLOWINFO_SEND) | BIT(IPV6_RECVPKTINFO) | BIT(IPV6_RECVHOPLIMIT) |                \
	 BIT(IPV6_HOPLIMIT) | BIT(IPV6_RECVHOPOPTS) | BIT(IPV6_RECVRTHDR) |                        \
	 BIT(IPV6_RECVDSTOPTS) | BIT(IPV6_RECVPATHMTU) | BIT(IPV6_DONTFRAG))
/* Those from 64 on. */
#define MORE_PLAIN_IPV6                                                                            \
	(BIT(IPV6_RECVTCLASS) | BIT(IPV6_TCLASS) | BIT(IPV6_AUTOFLOWLABEL) |                       \
	 BIT(IPV6_ADDR_PREFERENCES) | BIT(IPV6_MINHOPCOUNT) | BIT(IPV6_RECVORIGDSTADDR) |          \
	 BIT(IPV6_RECVFRAGSIZE) | BIT(IPV6_FREEBIND))
/* Newer than Debian 12's headers. */
#define LOCAL_PORT_RANGE 51

static __always_inline int may_set(int level, int name)
{
	switch (level) {
	case SOL_SOCKET:
		return name != SO_BINDTODEVICE && name != SO_BINDTOIFINDEX && name != SO_MARK;
	case SOL_IP:
		return IN_SET(name, PLAIN_IP);
	case SOL_IPV6:
		return IN_SET(name, PLAIN_IPV6) || IN_SET(name - 64, MORE_PLAIN_IPV6);
	/* Each hands the socket to another part of the host's kernel. */
	case SOL_TCP:
		return name != TCP_ULP;
	case SOL_UDP:
	case SOL_UDPLITE:
		return name != UDP_ENCAP;
	default:
		return 1;
	}
}

/* These return real addresses. */
static __always_inline int may_get(int level, int name)
{
	if (level == SOL_IP)
		return name != IP_PKTOPTIONS && name != SO_ORIGINAL_DST;
	return level != SOL_IPV6 || (name != IPV6_2292PKTOPTIONS && name != SO_ORIGINAL_DST);
}

/* Commands for devices, routes and radios, as against those for the socket itself. */
static __always_inline int is_network_ioctl(__u32 command)
{
	enum { SIOCGSTAMPNS = 0x07, SIOCOUTQNSD = 0x4b };
	__u8 type = command >> 8, number = command;

	return type == 0x8b || (type == 0x89 && number > SIOCGSTAMPNS && number != SIOCOUTQNSD);
}
