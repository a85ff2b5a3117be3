/* SPDX-License-Identifier: GPL-2.0-only */
/* SYN cookies: a call that the limits have no room for is answered here, with nothing kept.
 *
 * The answer's sequence number is a hash of the call, with the caller's options in its low 4 bits.
 * Each such bit doubles the odds of a blind guess, so the options are rounded down to a few values.
 * When it comes back, a program at tc's ingress hands the connection to the listening socket.
 */
#pragma once

#include "digest.h"
#include "services.h"

/* A cookie is good for one to two of these, which last 17 s each. */
#define EPOCH(now) ((__u32)((now) >> 34))

/* SCALE is 0 for neither window scaling nor SACK, and else picks a shift of 5, 7 or 9 with SACK. */
enum { SCALE = 0x3, USUAL_MSS = 0x4, ODD_EPOCH = 0x8, OPTIONS = 0xf };
enum { OUR_SCALE = 7, LARGEST_SCALE = 14 };
enum { OPTION_END, OPTION_NOP, OPTION_MSS, OPTION_SCALE, OPTION_SACK };

/* Until when one that was sent may come back. */
__u64 cookies_until;
struct bucket cookie_budget;

struct call {
	__u32 at, end;
	__u32 mss, scale, sack;
};

struct answer {
	struct tcphdr tcp;
	__u8 options[12];
};

static __always_inline __u32 segment_size(__u32 options, int ipv6)
{
	if (options & USUAL_MSS)
		return ipv6 ? 1340 : 1240;
	return ipv6 ? 1220 : 536;
}

static __always_inline __u32 shift_of(__u32 options)
{
	return 3 + 2 * (options & SCALE);
}

static __always_inline void count_cookie(enum cookie_event event)
{
	__u64 *count = bpf_map_lookup_elem(&cookies, &event);

	if (count)
		++*count;
}

static __always_inline __u32 bake(const struct tuple *tuple, __u32 seq, __u8 options, __u32 epoch)
{
	return digest(tuple, seq, 1U << 31 | epoch << 8 | options) << 4 | options;
}

/* The stack has answered on this port, so the firewall does not hide it. */
static __always_inline int takes_cookies(const struct tuple *tuple, __u64 now)
{
	struct service *service = find_service(tuple, now);

	return service && service->is_own && !service->has_refused;
}

static __always_inline int returns_cookie(const struct packet *p, __u64 now)
{
	__u32 cookie = p->ack - 1, epoch = EPOCH(now);

	if (now > READ(cookies_until) || (p->tcp_flags & (SYN | ACK | RST)) != ACK)
		return 0;
	epoch -= (epoch ^ cookie / ODD_EPOCH) & 1;
	return bake(&p->tuple, p->seq - 1, cookie & OPTIONS, epoch) == cookie &&
	       takes_cookies(&p->tuple, now);
}

/* Global, so that the verifier does not follow every sequence of options. Returns whether to go on.
 */
__noinline int read_option(struct xdp_md *frame, struct call *call)
{
	__u8 option[4] = {};

	if (!call || call->at >= call->end)
		return 0;
	__u64 size = call->end - call->at;

	barrier_var(size);
	if (size > sizeof(option))
		size = sizeof(option);
	barrier_var(size);
	if (size < 1 || bpf_xdp_load_bytes(frame, call->at, option, size))
		return 0;
	if (option[0] == OPTION_MSS)
		call->mss = option[2] << 8 | option[3];
	if (option[0] == OPTION_SCALE)
		call->scale = option[2] < LARGEST_SCALE ? option[2] : LARGEST_SCALE;
	call->sack |= option[0] == OPTION_SACK;
	call->at += option[0] == OPTION_NOP ? 1 : option[1];
	return option[0] != OPTION_END;
}

static __always_inline __u32 add_words(__u32 sum, const void *start, int size)
{
#pragma unroll
	for (int at = 0; at < size / 2; at++)
		sum += ((const __u16 *)start)[at];
	return sum;
}

static __always_inline __u16 fold(__u32 sum)
{
	sum = (sum & 0xffff) + (sum >> 16);
	return ~(sum + (sum >> 16));
}

static __always_inline void draft(struct answer *answer, const struct packet *p,
				  const struct call *call, __u32 mss, __u64 now)
{
	const struct tuple *tuple = &p->tuple;
	__u32 epoch = EPOCH(now);
	__u8 options = (epoch & 1) * ODD_EPOCH;

	if (call->mss >= segment_size(USUAL_MSS, tuple->ipv6))
		options |= USUAL_MSS;
	for (int scale = 1; scale <= SCALE; scale++)
		options += call->sack && call->scale >= shift_of(scale);
	*answer =
	    (struct answer){{tuple->local_port, tuple->remote_port,
			     bpf_htonl(bake(tuple, p->seq, options, epoch)), bpf_htonl(p->seq + 1),
			     .doff = sizeof(*answer) / 4, .syn = 1, .ack = 1, .window = 0xffff},
			    {OPTION_MSS, 4, mss >> 8, mss, 1, 1, 1, 1, 1, 1, 1, 1}};
	if (options & SCALE) {
		answer->options[6] = OPTION_SACK, answer->options[7] = 2;
		answer->options[9] = OPTION_SCALE, answer->options[10] = 3;
		answer->options[11] = OUR_SCALE;
	}
	__u32 sum = bpf_htons(IPPROTO_TCP) + bpf_htons(sizeof(*answer));

	sum = add_words(sum, tuple->remote, sizeof(tuple->remote) + sizeof(tuple->local));
	answer->tcp.check = fold(add_words(sum, answer, sizeof(*answer)));
}

static __always_inline int store_ip(struct xdp_md *frame, const struct tuple *tuple)
{
	if (tuple->ipv6) {
		struct ipv6hdr ip = {.version = 6,
				     .payload_len = bpf_htons(sizeof(struct answer)),
				     .nexthdr = IPPROTO_TCP,
				     .hop_limit = 64};

		__builtin_memcpy(&ip.saddr, tuple->local, sizeof(ip.saddr));
		__builtin_memcpy(&ip.daddr, tuple->remote, sizeof(ip.daddr));
		return bpf_xdp_store_bytes(frame, ETH_HLEN, &ip, sizeof(ip));
	}
	struct iphdr ip = {.version = 4,
			   .ihl = 5,
			   .tot_len = bpf_htons(sizeof(ip) + sizeof(struct answer)),
			   .frag_off = bpf_htons(0x4000),
			   .ttl = 64,
			   .protocol = IPPROTO_TCP};

	ip.saddr = tuple->local[0], ip.daddr = tuple->remote[0];
	ip.check = fold(add_words(0, &ip, sizeof(ip)));
	return bpf_xdp_store_bytes(frame, ETH_HLEN, &ip, sizeof(ip));
}

/* Turns a SYN into its answer, and returns whether it has. */
__noinline int send_cookie(struct xdp_md *frame, const struct packet *p, __u32 length)
{
	if (!p)
		return 0;
	__u32 ip_size = p->tuple.ipv6 ? sizeof(struct ipv6hdr) : sizeof(struct iphdr), mtu = 0;
	__u32 size = ETH_HLEN + ip_size + sizeof(struct answer);
	__u64 now = bpf_ktime_get_coarse_ns();
	struct answer answer;
	__u8 macs[3][ETH_ALEN];

	if (!takes_cookies(&p->tuple, now) || p->transport != ETH_HLEN + ip_size ||
	    bpf_xdp_load_bytes(frame, 0, macs, 2 * ETH_ALEN) || (macs[0][0] | macs[1][0]) & 1 ||
	    bpf_xdp_load_bytes(frame, p->transport, &answer.tcp, sizeof(answer.tcp)) ||
	    !admit(&cookie_budget, &settings.cookies, size, now))
		return 0;
	struct call call = {p->transport + sizeof(answer.tcp), p->transport + 4 * answer.tcp.doff};

	for (int count = 0; count < 12 && read_option(frame, &call); count++)
		;
	bpf_check_mtu(frame, 0, &mtu, 0, 0);
	draft(&answer, p, &call,
	      (mtu < ETH_DATA_LEN ? mtu : ETH_DATA_LEN) - ip_size - sizeof(answer.tcp), now);
	__builtin_memcpy(macs[2], macs[0], ETH_ALEN);
	__be16 kind = bpf_htons(p->tuple.ipv6 ? ETH_P_IPV6 : ETH_P_IP);

	/* Every driver leaves room before a frame, but not every one behind it. */
	if ((size > length ? bpf_xdp_adjust_head(frame, length - size)
			   : bpf_xdp_adjust_tail(frame, size - length)) ||
	    bpf_xdp_store_bytes(frame, 0, macs[1], 2 * ETH_ALEN) ||
	    bpf_xdp_store_bytes(frame, 2 * ETH_ALEN, &kind, sizeof(kind)) ||
	    store_ip(frame, &p->tuple) ||
	    bpf_xdp_store_bytes(frame, p->transport, &answer, sizeof(answer)))
		return 0;
	__u64 until = (__u64)(EPOCH(now) + 2) << 34;

	if (READ(cookies_until) != until)
		cookies_until = until;
	count_cookie(COOKIE_SENT);
	return 1;
}

/* The kernel's, from Linux 6.9 on. */
struct sock {
};

struct bpf_tcp_req_attrs {
	__u32 rcv_tsval, rcv_tsecr;
	__u16 mss;
	__u8 rcv_wscale, snd_wscale, ecn_ok, wscale_ok, sack_ok, tstamp_ok, usec_ts_ok, reserved[3];
};

extern int bpf_sk_assign_tcp_reqsk(struct __sk_buff *skb, struct sock *sk,
				   struct bpf_tcp_req_attrs *attrs, int size) __ksym;

__noinline int redeem_cookie(struct __sk_buff *skb, const struct packet *p, __u64 now)
{
	if (!p || p->tuple.protocol != IPPROTO_TCP || !returns_cookie(p, now))
		return 0;
	struct bpf_sock *socket = find_socket(skb, &p->tuple);
	__u32 cookie = p->ack - 1;
	int scales = !!(cookie & SCALE), failed = 1;
	struct bpf_tcp_req_attrs attrs = {.mss = segment_size(cookie, p->tuple.ipv6),
					  .rcv_wscale = scales * OUR_SCALE,
					  .snd_wscale = scales * shift_of(cookie),
					  .wscale_ok = scales,
					  .sack_ok = scales};

	if (socket) {
		struct sock *listener = (struct sock *)bpf_skc_to_tcp_sock(socket);

		failed = socket->state == BPF_TCP_LISTEN && listener &&
			 bpf_sk_assign_tcp_reqsk(skb, listener, &attrs, sizeof(attrs));
		bpf_sk_release(socket);
	}
	struct service *service = failed ? find_service(&p->tuple, now) : 0;

	/* As an MPTCP listener does. Its next callers had better call again than be reset. */
	if (service)
		service->has_refused = 1;
	return 0;
}
