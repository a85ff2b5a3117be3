/* SPDX-License-Identifier: GPL-2.0-only */
/* What the daemon tells the locks. */
#pragma once

#include "common.h"

/* Interfaces go by index, which a new name does not change. 0 matches none. */
struct settings {
	__u32 tun;
	/* Whether one peer may reach another through us. */
	__u32 relay;
	/* `wan.shared`. */
	__u32 shared;
	/* How many packets may cross between the LAN's links and the tunnels in a millisecond. */
	__u32 admitted;
	/* The length of the WAN's link header, if it has one. */
	__u32 link_header;
	/* The backup line, and the length of its link header. */
	__u32 backup;
	__u32 backup_header;
	/* For packets that cross. An ICMP error takes it over, and a routing rule keeps that
	 * inside. */
	__u32 mark;
	/* Whether demand can spend tokens. */
	__u32 is_adaptive;
	/* Until then, every source would look forged. */
	__u32 has_owners;
};

enum link_header { ETHERNET = 14, PPPOE = ETHERNET + 8 };

/* Only for its type. */
const enum link_header *link_header_type;

struct lan_link {
	__u32 is_ethernet;
	__u32 has_dhcp;
};

enum role { PACER = 1, IKE_SOCKET };

TABLE(settings, ARRAY, 0, __u32, struct settings, 1);
/* The LAN's interfaces. */
TABLE(lans, HASH, 0, __u32, struct lan_link, 512);
/* The daemon's sockets, by cookie. */
TABLE(roles, HASH, 0, __u64, enum role, 1024);
/* The interfaces in `wan.forwardFrom`. */
TABLE(guests, HASH, 0, __u32, __u32, 1024);

static __always_inline void *first(void *table)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(table, &zero);
}
