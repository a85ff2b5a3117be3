/* SPDX-License-Identifier: GPL-2.0-only */
/* Judges packets by their real addresses.
 *
 * These are netfilter programs, since the cgroup's egress hook runs only after addresses have been
 * translated, and never for the host's own sockets. Flushing nftables does not remove them.
 */
#pragma once

#include "fences.h"
#include "policy.h"
#include "shares.h"

enum { DROP, ACCEPT };
enum { NFPROTO_IPV4 = 2, CT_ESTABLISHED_REPLY = 3, CT_RELATED_REPLY, CT_INFO = 7, CT_NAT = 0x30 };
enum { CT_NEW = 2, CT_DNAT = 0x20 };
enum { IPV6_HEADER = 40, FRAGMENT_HEADER = 8 };

#define EXTENSIONS                                                                                 \
	(BIT(IPPROTO_HOPOPTS) | BIT(IPPROTO_ROUTING) | BIT(IPPROTO_FRAGMENT) | BIT(IPPROTO_DSTOPTS))

struct netfilter {
	const struct nf_hook_state *state;
	struct sk_buff *skb;
};

struct packet {
	struct end from, to;
};

/* As the client dials it, where an address of zeros is any, and the container's own port. */
struct publication {
	__u64 member;
	struct address address;
	__u16 port, to;
	__u32 protocol;
};

TABLE(published, HASH, BPF_F_NO_PREALLOC, struct publication, __u32, 1 << 17);
/* The tenant of each of Kubernetes' node ports, by protocol << 16 | port. */
TABLE(node_ports, HASH, BPF_F_NO_PREALLOC, __u32, __u64, 1 << 14);

/* Loads through such a pointer cannot fault, and cost a tenth of a helper's call. */
#define HEADER(type, skb, offset)                                                                  \
	((struct type *)bpf_rdonly_cast((skb)->head + (skb)->offset,                               \
					bpf_core_type_id_kernel(struct type)))

static __always_inline struct address ipv6(const __be32 *words)
{
	return (struct address){
	    {FIELD(words[0]), FIELD(words[1]), FIELD(words[2]), FIELD(words[3])}};
}

static __always_inline void read_packet(struct packet *packet, const struct netfilter *ctx)
{
	struct tcphdr *ports = HEADER(tcphdr, ctx->skb, transport_header);

	if (ctx->state->pf == NFPROTO_IPV4) {
		struct iphdr *ip = HEADER(iphdr, ctx->skb, network_header);

		*packet = (struct packet){{ipv4(ip->saddr)}, {ipv4(ip->daddr), 0, ip->protocol}};
	} else {
		struct ipv6hdr *ip = HEADER(ipv6hdr, ctx->skb, network_header);

		*packet = (struct packet){
		    {ipv6(ip->saddr.in6_u.u6_addr32)},
		    {ipv6(ip->daddr.in6_u.u6_addr32), 0, plain_protocol(ip->nexthdr)}};
	}
	if (packet->to.protocol != IPPROTO_ICMP) {
		packet->from.port = bpf_ntohs(ports->source);
		packet->to.port = bpf_ntohs(ports->dest);
	}
}

/* From the start of the IP header. In a packet that has arrived, it may lie beyond the head. */
static __always_inline __u32 word_at(const struct netfilter *ctx, __u32 offset)
{
	struct bpf_dynptr data;
	__be32 word = 0;

	bpf_dynptr_from_skb((struct __sk_buff *)ctx->skb, 0, &data);
	bpf_dynptr_read(&word, sizeof(word), &data, offset, 0);
	return bpf_ntohl(word);
}

static __always_inline __u32 past_ip(const struct sk_buff *skb)
{
	return skb->transport_header - skb->network_header;
}

static __always_inline int is_answer(const struct sk_buff *skb)
{
	return (skb->_nfct & CT_INFO) > CT_NEW;
}

static __always_inline __u64 entry_of(const struct sk_buff *skb)
{
	return skb->_nfct & ~(__u64)CT_INFO;
}

/* With its route or its device gone, a packet for another node would leave in clear. */
static __always_inline int is_unsealed(const struct packet *packet, __u32 ifindex)
{
	return (is_inner(&packet->from.address) || is_inner(&packet->to.address)) &&
	       ifindex != LO && ifindex != known().tunnel;
}

static __always_inline int is_plain(__u32 protocol)
{
	return protocol == IPPROTO_TCP || protocol == IPPROTO_UDP || protocol == IPPROTO_ICMP;
}

/* Whether the packet may be the first of a conversation. */
static __always_inline int opens(const struct packet *packet, const struct sk_buff *skb)
{
	int conversation = skb->_nfct & CT_INFO;

	if (packet->to.protocol == IPPROTO_TCP) {
		struct tcphdr *tcp = HEADER(tcphdr, skb, transport_header);

		return BPF_CORE_READ_BITFIELD(tcp, syn) && !BPF_CORE_READ_BITFIELD(tcp, ack);
	}
	return conversation != CT_ESTABLISHED_REPLY && conversation != CT_RELATED_REPLY;
}

static __always_inline void count(struct counts *both, enum kind kind, __u32 bytes)
{
	struct counts *counts = kind == LOOPBACK ? both : both + 1;

	__sync_fetch_and_add(&counts->packets, 1);
	__sync_fetch_and_add(&counts->bytes, bytes);
}

/* A broadcast comes back to the host's own sockets. A packet for lo is for the host itself. */
static __always_inline int stays_on_host(const struct netfilter *ctx, __u32 protocol)
{
	enum { RTN_BROADCAST = 3 };
	struct rtable *route = (struct rtable *)(ctx->skb->_skb_refdst & ~1UL);

	if (ctx->state->pf == NFPROTO_IPV4 && BPF_CORE_READ(route, rt_type) == RTN_BROADCAST)
		return 1;
	/* TCP and UDP may be for a published port. If not, vg_lookup refuses them. */
	return protocol == IPPROTO_ICMP && ctx->state->out->ifindex == LO;
}

static __always_inline int from_container(const struct netfilter *ctx, struct packet *packet,
					  __u32 zone, struct place from, struct place to)
{
	struct container *container = in_zone(zone);
	__u32 protocol = packet->to.protocol;
	int is_first;

	if (!container)
		return DROP;
	if (!is_own(container, from) || (from.kind == LOOPBACK && !is_own(container, to)) ||
	    !is_plain(protocol))
		return refuse(container, DROP);

	is_first = opens(packet, ctx->skb);
	if (reach(zone, &packet->to, is_first) ||
	    (to.kind == OUTSIDE && is_first && stays_on_host(ctx, protocol)))
		return refuse(container, DROP);
	if ((is_first && !may_talk(zone, EGRESS, packet->from.port, &packet->to)) ||
	    !may_track(container->tenant, entry_of(ctx->skb)))
		return refuse(container, DROP);
	if (is_first && is_gateway(to) && packet->to.port == settings.resolver_port &&
	    !may_ask_agent(container))
		return DROP;
	count(container->sent, to.kind, ctx->skb->len);
	return ACCEPT;
}

static __always_inline int are_neighbours(__u32 slot, __u32 other_slot)
{
	struct container *one = in_slot(slot), *other = in_slot(other_slot);

	return one && other && one->network && one->network == other->network;
}

/* Both ends must be aliases, and the source its own. */
static __always_inline int by_shortcut(const struct netfilter *ctx, struct packet *packet,
				       __u32 zone)
{
	struct container *container = in_zone(zone);

	if (!container || !is_reserved(packet->from.port) || !is_reserved(packet->to.port) ||
	    !is_plain(packet->to.protocol) || !is_this_node(&packet->from.address) ||
	    slot_at(settings.node, packet->from.port) != slot_of(zone))
		return refuse(container, DROP);

	__u32 node = node_at(&packet->to.address);
	struct container *other = in_slot(slot_at(node, packet->to.port));

	if (!node || !other || other->network != container->network)
		return refuse(container, DROP);
	if (settings.has_pods && opens(packet, ctx->skb)) {
		from_alias(&packet->from);
		from_alias(&packet->to);
		if (!may_talk(zone, EGRESS, packet->from.port, &packet->to))
			return refuse(container, DROP);
	}
	count(container->sent, POOL, ctx->skb->len);
	return ACCEPT;
}

/* The other node takes whatever comes there for a client that this one has judged. */
static __always_inline int is_inner_node_port(const struct end *to)
{
	__u32 key = to->protocol << 16 | to->port;

	return settings.has_pods && is_inner(&to->address) &&
	       bpf_map_lookup_elem(&node_ports, &key);
}

/* After connection tracking, and before any translation. */
SEC("netfilter/out")
int vg_guard_out(const struct netfilter *ctx)
{
	/* Not the packet's, which is the inner sender's on a tunnel. */
	struct sock *sk = ctx->state->sk;
	int state = sk ? sk->__sk_common.skc_state : TCP_TIME_WAIT;
	struct packet packet;

	read_packet(&packet, ctx);
	if (is_unsealed(&packet, ctx->state->out->ifindex))
		return DROP;
	/* The kernel only answers what has been let in. */
	if (state == TCP_TIME_WAIT || state == TCP_NEW_SYN_RECV)
		return ACCEPT;

	__u32 zone = sk->sk_zone;

	if (!zone && BPF_CORE_READ_BITFIELD(sk, sk_kern_sock))
		return ACCEPT;

	struct place from = place_of(&packet.from.address);

	if (zone && from.kind == OUTSIDE)
		return by_shortcut(ctx, &packet, zone);

	struct place to = place_of(&packet.to.address);

	if (zone)
		return from_container(ctx, &packet, zone, from, to);
	if (from.kind == OUTSIDE && to.kind == OUTSIDE) {
		/* The socket knows better than a header that may be followed by options. */
		packet.to.protocol = sk->sk_protocol;
		return is_between_nodes(&packet.to) || is_inner_node_port(&packet.to) ? DROP
										      : ACCEPT;
	}
	/* The host's processes reach its containers as their gateway, and as nothing else. */
	return is_gateway(from) && to.kind == POOL && !is_remote(to.slot) ? ACCEPT : DROP;
}

/* Who has begun a conversation. */
static __always_inline struct end client_of(struct nf_conn *entry, int is_v4)
{
	struct end client = {.protocol = BPF_CORE_READ(entry, tuplehash[0].tuple.dst.protonum)};

	bpf_core_read(&client.address, sizeof(client.address), &entry->tuplehash[0].tuple.src.u3);
	if (is_v4)
		client.address = ipv4(client.address.words[0]);
	return client;
}

/* The tenant whose node port it has dialled, or 0. */
static __always_inline __u64 tenant_dialled(struct nf_conn *entry)
{
	__u32 key = BPF_CORE_READ(entry, tuplehash[0].tuple.dst.protonum) << 16 |
		    bpf_ntohs(BPF_CORE_READ(entry, tuplehash[0].tuple.dst.u.all));
	__u64 *tenant = bpf_map_lookup_elem(&node_ports, &key);

	return tenant ? *tenant : 0;
}

/* For IPv4: whether a tenant's client is being led from a node port here to the same port of
 * another node. */
__noinline int is_passed_on(__u64 conversation)
{
	struct nf_conn *entry = (struct nf_conn *)conversation;
	struct end client = client_of(entry, 1);
	__u64 tenant = tenant_dialled(entry);
	struct address node;

	bpf_core_read(&node, sizeof(node), &entry->tuplehash[1].tuple.src.u3);
	node = ipv4(node.words[0]);
	return settings.has_pods && tenant && BPF_CORE_READ(entry, status) & CT_DNAT &&
	       is_inner(&node) &&
	       BPF_CORE_READ(entry, tuplehash[0].tuple.dst.u.all) ==
		   BPF_CORE_READ(entry, tuplehash[1].tuple.src.u.all) &&
	       !is_inner(&client.address) && place_of(&client.address).kind == OUTSIDE &&
	       first_match(~tenant, 0, &client) == 1;
}

/* clang would return the call's own result, of which the verifier knows no range. */
static __always_inline int passed_on_or_dropped(__u64 conversation)
{
	int verdict = is_passed_on(conversation);

	barrier_var(verdict);
	return verdict & ACCEPT;
}

/* After a destination has been translated. Whoever writes a Service's endpoints chooses that. */
SEC("netfilter/after")
int vg_guard_after(const struct netfilter *ctx)
{
	struct nf_conn *entry = (struct nf_conn *)entry_of(ctx->skb);
	struct sock *sk = ctx->state->sk;
	struct container *container;
	struct packet packet;

	if (!entry || is_answer(ctx->skb) || !(BPF_CORE_READ(entry, status) & CT_DNAT))
		return ACCEPT;
	read_packet(&packet, ctx);
	/* The forwarding hook has judged one that is passed on. */
	if (is_inner(&packet.to.address))
		return !sk && is_ipv4(&packet.to.address) ? passed_on_or_dropped((__u64)entry)
							  : DROP;
	if (is_between_nodes(&packet.to))
		return DROP;

	struct place from = place_of(&packet.from.address);

	container = sk && from.kind == POOL && from.slot ? in_slot(from.slot) : NULL;
	if (container && is_guarded(&packet.to.address) && !is_declared(container, 0, &packet.to))
		return refuse(container, DROP);
	return ACCEPT;
}

/* Masquerading would give such a packet this node's address. */
SEC("netfilter/forward")
int vg_guard_through(const struct netfilter *ctx)
{
	struct packet packet;

	read_packet(&packet, ctx);
	if (place_of(&packet.to.address).kind != OUTSIDE)
		return DROP;
	if (is_inner(&packet.to.address) || is_inner(&packet.from.address)) {
		__u32 ifindex = is_inner(&packet.to.address) ? ctx->state->out->ifindex
							     : ctx->state->in->ifindex;

		return ifindex == known().tunnel && is_ipv4(&packet.to.address)
			   ? passed_on_or_dropped(entry_of(ctx->skb))
			   : DROP;
	}
	/* IPv6's options would hide the port. */
	if (ctx->state->pf != NFPROTO_IPV4 && !is_plain(packet.to.protocol))
		return node_at(&packet.to.address) ? DROP : ACCEPT;
	return is_between_nodes(&packet.to) ? DROP : ACCEPT;
}

static __always_inline int is_overlay(__u32 ifindex)
{
	struct node *own =
	    settings.node ? bpf_map_lookup_elem(&nodes, &(__u32){settings.node}) : NULL;

	return own && own->overlay == ifindex;
}

/* Whether the translation was the agent's. kube-proxy knows no tenants, and leads anyone anywhere.
 */
__noinline int is_published(__u64 member, __u64 entry, int is_v4)
{
	struct nf_conn *conversation = (struct nf_conn *)entry;
	struct publication key = {
	    .member = member,
	    .port = bpf_ntohs(BPF_CORE_READ(conversation, tuplehash[0].tuple.dst.u.all)),
	    .to = bpf_ntohs(BPF_CORE_READ(conversation, tuplehash[1].tuple.src.u.all)),
	    .protocol = BPF_CORE_READ(conversation, tuplehash[0].tuple.dst.protonum),
	};

	if (bpf_map_lookup_elem(&published, &key))
		return 1;
	bpf_core_read(&key.address, sizeof(key.address), &conversation->tuplehash[0].tuple.dst.u3);
	if (is_v4)
		key.address = ipv4(key.address.words[0]);
	return !!bpf_map_lookup_elem(&published, &key);
}

/* For a packet from outside that is no answer. It may be a router's error, so its entry is judged.
 */
static __always_inline int is_invited(struct container *container, const struct sk_buff *skb,
				      int is_v4)
{
	struct nf_conn *entry = (struct nf_conn *)entry_of(skb);

	if (!is_pod(container))
		return is_published(container->member, (__u64)entry, is_v4);

	struct end client = client_of(entry, is_v4);
	__u32 port = bpf_ntohs(BPF_CORE_READ(entry, tuplehash[1].tuple.src.u.all));
	__u64 dialled = tenant_dialled(entry);

	/* A Service's endpoints may name another tenant's pod. A node has judged the client that it
	 * passes on. */
	return (!dialled || dialled == container->tenant) &&
	       (is_inner(&client.address) ? !!dialled
					  : first_match(~container->tenant, 0, &client) == 1) &&
	       ((skb->_nfct & CT_INFO) != CT_NEW ||
		may_talk(container->zone, INGRESS, port, &client));
}

/* The kernel answers it with no socket, so vg_lookup never hears of it. */
static __always_inline int is_unwanted_ping(const struct netfilter *ctx, struct packet *packet,
					    __u32 zone)
{
	enum { ECHO = 8, ECHO6 = 128, FIRST_OF_ICMP = IPPROTO_ICMPV6 << 24 };
	__u32 offset = past_ip(ctx->skb);

	if (!settings.has_pods)
		return 0;
	/* Untracked ones are put together only later. */
	if (packet->to.protocol == IPPROTO_FRAGMENT &&
	    (word_at(ctx, offset) & 0xff00fff8) == FIRST_OF_ICMP)
		offset += FRAGMENT_HEADER;
	else if (packet->to.protocol != IPPROTO_ICMP)
		return 0;
	packet->from.port = 0, packet->from.protocol = IPPROTO_ICMP;
	return word_at(ctx, offset) >> 24 == (is_ipv4(&packet->to.address) ? ECHO : ECHO6) &&
	       !may_talk(zone, INGRESS, 0, &packet->from);
}

/* The overlay's device also takes broadcasts, for which no lookup program runs. */
static __always_inline int may_be_stray_overlay(const struct netfilter *ctx, const struct end *to)
{
	if (to->protocol == IPPROTO_UDP)
		return !is_this_node(&to->address) &&
		       (__u16)word_at(ctx, past_ip(ctx->skb)) == settings.overlay_port;
	/* IPv6's options would hide the port. Of multicast, only MLD needs any. */
	return !settings.is_sealed && bpf_ntohl(to->address.words[0]) >> 24 == 0xff &&
	       IN_SET(to->protocol, EXTENSIONS) &&
	       word_at(ctx, IPV6_HEADER) >> 24 != IPPROTO_ICMPV6;
}

static __always_inline int for_the_host(const struct netfilter *ctx, const struct packet *packet)
{
	struct container *container;

	if (settings.node && may_be_stray_overlay(ctx, &packet->to))
		return DROP;
	/* vg_lookup judges the fast path. */
	if (is_reserved(packet->to.port) && is_reserved(packet->from.port) &&
	    (container = in_slot(slot_at(settings.node, packet->to.port))))
		count(container->received, POOL, ctx->skb->len);
	return ACCEPT;
}

SEC("netfilter/in")
int vg_guard_in(const struct netfilter *ctx)
{
	__u32 ifindex = ctx->state->in->ifindex;
	struct container *container;
	struct packet packet;

	read_packet(&packet, ctx);
	if (is_unsealed(&packet, ifindex))
		return DROP;

	struct place from = place_of(&packet.from.address), to = place_of(&packet.to.address);

	if (from.kind == OUTSIDE && to.kind == OUTSIDE)
		return for_the_host(ctx, &packet);
	container = to.slot ? in_slot(to.slot) : NULL;
	if (!container)
		return ifindex == LO ? ACCEPT : DROP;

	__u64 entry = entry_of(ctx->skb);
	__u64 status = entry ? BPF_CORE_READ((struct nf_conn *)entry, status) : 0;

	if (ifindex == LO) {
		if (status & CT_DNAT && !is_answer(ctx->skb) &&
		    !is_published(container->member, entry, is_ipv4(&packet.to.address)))
			return DROP;
	} else if (to.kind != POOL) {
		return DROP;
	} else if (from.kind != OUTSIDE) {
		/* Of a node's gateway, only its kernel's errors are let out. */
		if (from.kind != POOL || !is_overlay(ifindex) ||
		    (is_gateway(from)
			 ? packet.to.protocol != IPPROTO_ICMP
			 : !is_remote(from.slot) || !are_neighbours(from.slot, to.slot)))
			return DROP;
	} else if (!(status & CT_NAT) || number_of(container, &packet.from.address) >= 0 ||
		   is_special(&packet.from.address) ||
		   (!is_answer(ctx->skb) &&
		    (!is_invited(container, ctx->skb, is_ipv4(&packet.to.address)) ||
		     !may_track(~container->tenant, entry)))) {
		/* From outside come only published ports and answers, and never in a neighbour's
		 * name. */
		return DROP;
	}
	if (is_unwanted_ping(ctx, &packet, container->zone))
		return DROP;
	count(container->received, to.kind, ctx->skb->len);
	return ACCEPT;
}
