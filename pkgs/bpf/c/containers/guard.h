/* Judges packets by their real addresses, and leads each to the zone that it is for.
 *
 * These are netfilter programs, since the cgroup's egress hook runs only after addresses have been
 * translated, and never for the host's own sockets. Flushing nftables does not remove them.
 */
#pragma once

#include "policy.h"

enum { DROP, ACCEPT };
enum { NFPROTO_IPV4 = 2, CT_ESTABLISHED_REPLY = 3, CT_RELATED_REPLY, CT_INFO = 7, CT_NAT = 0x30 };

struct netfilter {
	const struct nf_hook_state *state;
	struct sk_buff *skb;
};

struct packet {
	struct address source;
	struct end to;
};

static __always_inline void read_addresses(struct packet *packet, const struct netfilter *ctx)
{
	void *header = ctx->skb->head + ctx->skb->network_header;

	if (ctx->state->pf == NFPROTO_IPV4) {
		struct {
			__u8 before[9], protocol, checksum[2];
			__be32 source, destination;
		} ip;

		bpf_probe_read_kernel(&ip, sizeof(ip), header);
		*packet = (struct packet){ipv4(ip.source), {ipv4(ip.destination), 0, ip.protocol}};
	} else {
		struct {
			__u8 before[6], next_header, hop_limit;
			struct address source, destination;
		} ip;

		bpf_probe_read_kernel(&ip, sizeof(ip), header);
		*packet =
		    (struct packet){ip.source, {ip.destination, 0, plain_protocol(ip.next_header)}};
	}
}

/* Reads the port too. Returns whether the packet may be the first of a conversation. */
static __always_inline int opens(struct packet *packet, const struct sk_buff *skb)
{
	enum { SYN = 0x02, ACK = 0x10 };
	int conversation = skb->_nfct & CT_INFO;
	struct {
		__be16 source, destination;
		__u8 between[9], flags;
	} header;

	bpf_probe_read_kernel(&header, sizeof(header), skb->head + skb->transport_header);
	if (packet->to.protocol != IPPROTO_ICMP)
		packet->to.port = bpf_ntohs(header.destination);
	if (packet->to.protocol == IPPROTO_TCP)
		return (header.flags & (SYN | ACK)) == SYN;
	return conversation != CT_ESTABLISHED_REPLY && conversation != CT_RELATED_REPLY;
}

static __always_inline void count(struct counts *both, enum kind kind, __u32 bytes)
{
	struct counts *counts = kind == LOOPBACK ? both : both + 1;

	__sync_fetch_and_add(&counts->packets, 1);
	__sync_fetch_and_add(&counts->bytes, bytes);
}

static __always_inline int is_gateway(struct place place)
{
	return place.kind == POOL && !place.slot;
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
	    (protocol != IPPROTO_TCP && protocol != IPPROTO_UDP && protocol != IPPROTO_ICMP))
		return refuse(container, DROP);

	is_first = opens(packet, ctx->skb);
	if (reach(zone, &packet->to, is_first) ||
	    (to.kind == OUTSIDE && is_first && stays_on_host(ctx, protocol)))
		return refuse(container, DROP);
	if (is_first && is_gateway(to) && packet->to.port == settings.resolver_port &&
	    !may_ask_agent(container))
		return DROP;
	count(container->sent, to.kind, ctx->skb->len);
	return ACCEPT;
}

/* After connection tracking, and before any translation. */
SEC("netfilter/out")
int vg_guard_out(const struct netfilter *ctx)
{
	/* Not the packet's, which is the inner sender's on a tunnel. */
	struct sock *sk = ctx->state->sk;
	int state = sk ? sk->__sk_common.skc_state : TCP_TIME_WAIT;
	struct packet packet;

	/* The kernel only answers what has been let in. */
	if (state == TCP_TIME_WAIT || state == TCP_NEW_SYN_RECV)
		return ACCEPT;

	read_addresses(&packet, ctx);

	struct place from = place_of(&packet.source), to = place_of(&packet.to.address);

	if (sk->sk_zone)
		return from_container(ctx, &packet, sk->sk_zone, from, to);
	if ((from.kind == OUTSIDE && to.kind == OUTSIDE) ||
	    BPF_CORE_READ_BITFIELD(sk, sk_kern_sock))
		return ACCEPT;
	/* The host's processes reach a container as its gateway, and as nothing else. */
	return is_gateway(from) && to.kind == POOL ? ACCEPT : DROP;
}

SEC("netfilter/in")
int vg_guard_in(const struct netfilter *ctx)
{
	struct nf_conn *conversation = (struct nf_conn *)(ctx->skb->_nfct & ~CT_INFO);
	int is_local = ctx->state->in->ifindex == LO;
	struct packet packet;

	read_addresses(&packet, ctx);

	struct place from = place_of(&packet.source), to = place_of(&packet.to.address);
	struct container *container = to.slot ? in_slot(to.slot) : NULL;

	if (!is_local && from.kind != OUTSIDE)
		return DROP;
	if (to.kind == OUTSIDE || !container)
		return to.kind == OUTSIDE || is_local ? ACCEPT : DROP;
	/* From outside come only published ports and answers, and never in a neighbour's name. */
	if (!is_local && (to.kind != POOL || !(BPF_CORE_READ(conversation, status) & CT_NAT) ||
			  number_of(container, &packet.source) >= 0 || is_special(&packet.source)))
		return DROP;
	count(container->received, to.kind, ctx->skb->len);
	return ACCEPT;
}

SEC("sk_lookup")
int vg_lookup(struct bpf_sk_lookup *ctx)
{
	struct address local, remote;
	struct container *container;

	if (ctx->family == AF_INET) {
		local = ipv4(FIELD(ctx->local_ip4));
		remote = ipv4(FIELD(ctx->remote_ip4));
	} else {
#pragma unroll
		for (int word = 0; word < 4; word++) {
			local.words[word] = FIELD(ctx->local_ip6[word]);
			remote.words[word] = FIELD(ctx->remote_ip6[word]);
		}
	}

	struct place to = place_of(&local);

	/* The host's own addresses have no service for containers, whatever their rules say. */
	if (to.kind == OUTSIDE)
		return place_of(&remote).kind == OUTSIDE ? SK_PASS : SK_DROP;
	if (is_gateway(to))
		return SK_PASS;
	container = in_slot(to.slot);
	if (!container || !container->running)
		return SK_DROP;
	LOOKUP_ZONE(ctx) = container->zone;
	return SK_PASS;
}
