/* SPDX-License-Identifier: GPL-2.0-only */
/* Leads each new connection, and each datagram, to the zone that it is for. */
#pragma once

#include "guard.h"

/* Nothing but a neighbour on another node is let in at the ports that this node has reserved. */
static __always_inline int look_up_alias(struct bpf_sk_lookup *ctx, struct end *local,
					 struct end *remote)
{
	__u32 alias = local->port, slot = from_alias(local), sender = from_alias(remote);
	struct container *container = in_slot(slot);

	if (!container || !local->port || !remote->port || !is_remote(sender) ||
	    !are_neighbours(slot, sender))
		return SK_DROP;
	if (ctx->protocol == IPPROTO_UDP && !stands_for_itself(slot, alias)) {
		struct hearing hearing = {container->zone, sender >> settings.node_bits,
					  local->port};

		if (!bpf_map_lookup_elem(&heard, &hearing))
			bpf_map_update_elem(&heard, &hearing, &alias, BPF_ANY);
	}
#pragma unroll
	for (int word = 0; word < 4; word++) {
		LOOKUP_REMOTE(ctx)[word] = remote->address.words[word];
		LOOKUP_LOCAL(ctx)[word] = local->address.words[word];
	}
	LOOKUP_PORTS(ctx)[0] = remote->port;
	LOOKUP_PORTS(ctx)[1] = local->port;
	return SK_PASS;
}

SEC("sk_lookup")
int vg_lookup(struct bpf_sk_lookup *ctx)
{
	struct end local = {.port = FIELD(ctx->local_port)},
		   remote = {.port = bpf_ntohs(ctx->remote_port)};
	struct container *container;

	if (ctx->family == AF_INET) {
		local.address = ipv4(FIELD(ctx->local_ip4));
		remote.address = ipv4(FIELD(ctx->remote_ip4));
	} else {
#pragma unroll
		for (int word = 0; word < 4; word++) {
			local.address.words[word] = FIELD(ctx->local_ip6[word]);
			remote.address.words[word] = FIELD(ctx->remote_ip6[word]);
		}
	}

	struct place to = place_of(&local.address);

	if (to.kind == OUTSIDE || is_gateway(to)) {
		/* The overlay's device listens on every address, and believes what it is sent. */
		if (settings.node && local.port == settings.overlay_port &&
		    ctx->protocol == IPPROTO_UDP)
			return is_this_node(&local.address) && node_at(&remote.address) ? SK_PASS
											: SK_DROP;
		if (is_gateway(to))
			return SK_PASS;
		if (is_reserved(local.port) && is_this_node(&local.address))
			return look_up_alias(ctx, &local, &remote);
		/* The host's own addresses have no service for containers, whatever their rules
		 * say. */
		return place_of(&remote.address).kind == OUTSIDE ? SK_PASS : SK_DROP;
	}
	container = in_slot(to.slot);
	/* At a published port, a node's process would be shown as the container whose alias it has.
	 */
	if (!container || !container->running || is_remote(to.slot) ||
	    (is_reserved(remote.port) && node_at(&remote.address)))
		return SK_DROP;
	/* The guard judges pings, and what comes from outside. */
	remote.protocol = plain_protocol(ctx->protocol);
	if (settings.has_pods && remote.protocol != IPPROTO_ICMP &&
	    place_of(&remote.address).kind == POOL &&
	    !may_talk(container->zone, INGRESS, local.port, &remote))
		return SK_DROP;
	LOOKUP_ZONE(ctx) = container->zone;
	return SK_PASS;
}
