// SPDX-License-Identifier: GPL-2.0-only
/* The flood and scan filter. XDP decides; a tc program on the way out learns what is a reply. */
#include "cookies.h"
#include "learn.h"
#include "unproven.h"

/* The kernel lets no other program hand a cookie to a socket. */
char licence[] SEC("license") = "GPL";

/* Global, so that the verifier checks it once and not for each way through the parser. */
__noinline int judge(struct xdp_md *frame, struct packet *p)
{
	if (!p)
		return DROP_MALFORMED;
	__u64 key = source_key(&p->tuple), now = bpf_ktime_get_coarse_ns();
	int gateways = is_gateways(&p->tuple);

	if (gateways && is_tunnel(p))
		return PASS_TUNNEL;
	int is_stream = (p->tcp_flags & (SYN | ACK)) == ACK;
	struct flow *flow = is_stream ? find_flow(&p->tuple, now) : 0;

	if (has_paid(flow, p->length, now))
		return PASS_CONNECTION;
	struct ban *ban = find_ban(&p->tuple, key, now);

	if (ban && ban->reason == MANUAL)
		return DROP_BANNED;
	if (p->shape == SILENT && p->transport && is_our_error(frame, p, now))
		return PASS_CONNECTION;
	if (!is_stream && p->shape != SILENT)
		flow = find_flow(&p->tuple, now);
	if (!flow && gateways && is_cell(p) && in_tunnels(READY, 0))
		return DROP_UNKNOWN_SPI;
	if (is_stream && !(flow && flow->state == OPEN) && returns_cookie(p, now)) {
		struct flow offered = {
		    .since = now, .sent = now, .seq = p->ack - 1, .state = OFFERED};

		bpf_map_update_elem(&flows, &p->tuple, &offered, BPF_ANY);
		flow = find_flow(&p->tuple, now);
		count_cookie(COOKIE_RETURNED);
	}
	if (flow && flow->state == OFFERED && p->tcp_flags & ACK && p->ack == flow->seq + 1) {
		flow->state = OPEN;
		if (!(p->tcp_flags & RST))
			complete_handshake(&p->tuple, key, now);
	}
	int is_open = flow && flow->state == OPEN && (p->tcp_flags & (SYN | ACK)) != SYN;

	if (!is_open && !(flow && flow->state == ANSWERED && flow->sent > flow->since + SECOND))
		return judge_unproven(frame, p, ban, !!flow, now);
	enum listing listing = listing_of(flow, &p->tuple, key);

	if (listing == DENIED || listing == ALLOWED)
		return listing == DENIED ? DROP_DENIED : PASS_ALLOWED;
	return is_open ? judge_connection(p, flow, key, now)
		       : judge_steady(p, flow, !!ban, key, now);
}

SEC("xdp.frags")
int vpnguard_filter(struct xdp_md *frame)
{
	void *start = (void *)(long)frame->data, *end = (void *)(long)frame->data_end;
	__u32 length = end - start;
	struct packet p __attribute__((aligned(8))) = {};
	int verdict = DROP_MALFORMED;

	p.shape = parse(start, end, &p, 0);
	if (p.length > length)
		length = bpf_xdp_get_buff_len(frame);
	if (p.shape == LINK_LAYER) {
		verdict = PASS_LINK_LAYER;
	} else if (p.shape != MALFORMED && p.length <= length) {
		p.length = length;
		verdict = is_favoured(&p, length) ? PASS_CONNECTION : judge(frame, &p);
	}
	count(verdict & ~WORTH_A_COOKIE, length);
	if (verdict < DROP_MALFORMED || settings.monitor_only)
		return XDP_PASS;
	if (verdict & WORTH_A_COOKIE && settings.syn_cookies && send_cookie(frame, &p, length))
		return XDP_TX;
	return verdict == DROP_MALFORMED && settings.pass_malformed ? XDP_PASS : XDP_DROP;
}

static __always_inline void read_packet(struct __sk_buff *skb, struct packet *p, int out)
{
	/* Headers need not be in the linear part, as when a packet socket sends them. */
	if (skb->data + 54 > skb->data_end)
		bpf_skb_pull_data(skb, skb->len < 128 ? skb->len : 128);
	p->shape = parse((void *)(long)skb->data, (void *)(long)skb->data_end, p, out);
}

SEC("tcx/ingress")
int vpnguard_redeem(struct __sk_buff *skb)
{
	__u64 until = READ(cookies_until), now = until ? bpf_ktime_get_coarse_ns() : 0;
	struct packet p = {};

	if (now < until) {
		read_packet(skb, &p, 0);
		redeem_cookie(skb, &p, now);
	}
	return TCX_NEXT;
}

SEC("tcx/egress")
int vpnguard_learn(struct __sk_buff *skb)
{
	struct packet p = {};

	read_packet(skb, &p, 1);
	int is_icmp = p.tuple.protocol == IPPROTO_ICMP || p.tuple.protocol == IPPROTO_ICMPV6;

	if (is_icmp && p.shape == WHOLE)
		note_answer(&p.tuple, 0, bpf_ktime_get_coarse_ns());
	/* Other ICMP invites nothing, and the gateway's own packets go by SPI. */
	if (p.shape != (is_icmp ? ECHO_REQUEST : WHOLE))
		return TCX_NEXT;
	if (!is_gateways(&p.tuple) || skb->ingress_ifindex)
		learn(skb, &p);
	return TCX_NEXT;
}
