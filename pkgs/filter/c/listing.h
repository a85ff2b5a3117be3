/* SPDX-License-Identifier: GPL-2.0-only */
/* What the operator's lists and the gateway say of a packet. */
#pragma once

#include "tables.h"

#define IKE_PORT bpf_htons(500)
#define CELL_PORT bpf_htons(4500)

enum { DNS = 53, DHCP = 67, NTP = 123, DHCP6 = 547, DNS_OVER_TLS = 853 };

static __always_inline int is_gateways(const struct tuple *tuple)
{
	return settings.gateway && tuple->protocol == IPPROTO_UDP &&
	       (tuple->local_port == CELL_PORT || tuple->local_port == IKE_PORT);
}

static __always_inline __u64 join(__be32 high, __be32 low)
{
	return (__u64)bpf_ntohl(high) << 32 | bpf_ntohl(low);
}

static __always_inline int is_cell(const struct packet *p)
{
	return p->tuple.local_port == CELL_PORT && p->words[0];
}

/* By SPI alone, which a forger off the path does not know, and which follows a peer that moves. */
static __always_inline int is_tunnel(const struct packet *p)
{
	if (is_cell(p))
		return in_tunnels(ESP_SPI, bpf_ntohl(p->words[0]));
	if (p->tuple.local_port == CELL_PORT)
		return in_tunnels(IKE_SPI, join(p->words[1], p->words[2]));
	return in_tunnels(IKE_SPI, join(p->words[0], p->words[1]));
}

static __always_inline enum listing trust(const struct tuple *tuple, __u64 key)
{
	enum listing *listing = find_network(&trusted, tuple);

	return listing ? *listing : in_tunnels(PEER, key) ? PROTECTED : UNLISTED;
}

static __always_inline int is_lease(const struct tuple *tuple)
{
	__u32 server = tuple->ipv6 ? DHCP6 : DHCP, client = tuple->ipv6 ? DHCP6 - 1 : DHCP + 1;

	return tuple->protocol == IPPROTO_UDP && bpf_ntohs(tuple->remote_port) == server &&
	       bpf_ntohs(tuple->local_port) == client;
}

/* No list takes this machine's address, names or time from it. Its routers are holes in the list.
 */
static __always_inline int is_denied(const struct tuple *tuple, const struct flow *flow)
{
	enum listing *listing = find_network(&denied, tuple);
	__u32 port = bpf_ntohs(tuple->remote_port);

	if (!listing || *listing != DENIED || is_lease(tuple))
		return 0;
	return !(flow && flow->ours && flow->is_own &&
		 (port == DNS || port == NTP || port == DNS_OVER_TLS));
}
