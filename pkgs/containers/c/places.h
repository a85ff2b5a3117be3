/* SPDX-License-Identifier: GPL-2.0-only */
/* Real addresses, and whose they are. A real IPv6 address is a prefix and then the real IPv4 one.
 */
#pragma once

#include "tables.h"

#define LOOPBACK_HOSTS ((1 << LOOPBACK_BITS) - 1)
#define MAPPED bpf_htonl(0xffff)

enum kind { OUTSIDE, LOOPBACK, POOL };

struct place {
	enum kind kind;
	__u32 slot;
};

/* One end of a conversation. The port is in host order. */
struct end {
	struct address address;
	__u16 port, protocol;
};

static __always_inline int is_ipv4(const struct address *address)
{
	return !(address->words[0] | address->words[1]) && address->words[2] == MAPPED;
}

static __always_inline int is_zero_but_last(const struct address *address)
{
	return !(address->words[0] | address->words[1] | address->words[2]);
}

static __always_inline int is_any(const struct address *address)
{
	return !address->words[3] && (is_ipv4(address) || is_zero_but_last(address));
}

static __always_inline struct address ipv4(__be32 address)
{
	return (struct address){{0, 0, MAPPED, address}};
}

static __always_inline __u32 last_word(const struct address *address)
{
	return bpf_ntohl(address->words[3]);
}

static __always_inline struct place place_of(const struct address *real)
{
	__u32 last = last_word(real);

	if (is_ipv4(real) ||
	    (real->words[0] == settings.pool6[0] && real->words[1] == settings.pool6[1] &&
	     real->words[2] == settings.pool6[2])) {
		if (last - settings.pool4 < settings.slots)
			return (struct place){POOL, last - settings.pool4};
		if ((last - LOOPBACKS) >> LOOPBACK_BITS < settings.slots)
			return (struct place){LOOPBACK, (last - LOOPBACKS) >> LOOPBACK_BITS};
		/* The rest of the IPv6 prefix is routed here too, and is nobody's. */
		if (!is_ipv4(real))
			return (struct place){LOOPBACK, 0};
	}
	return (struct place){OUTSIDE};
}

static __always_inline int is_own(const struct container *container, struct place place)
{
	return place.kind != OUTSIDE && place.slot == slot_of(container->zone);
}

static __always_inline int is_gateway(struct place place)
{
	return place.kind == POOL && !place.slot;
}

/* Keeps the family. */
static __always_inline void make_real(struct address *address, __u32 last)
{
	if (!is_ipv4(address))
		*address =
		    (struct address){{settings.pool6[0], settings.pool6[1], settings.pool6[2]}};
	address->words[3] = bpf_htonl(last);
}

static __always_inline __u32 real_loopback(const struct container *container, __u32 host)
{
	return LOOPBACKS + (slot_of(container->zone) << LOOPBACK_BITS) + host;
}

static __always_inline __u32 real_address(const struct container *container)
{
	return settings.pool4 + slot_of(container->zone);
}
