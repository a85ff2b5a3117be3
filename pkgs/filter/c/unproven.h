/* SPDX-License-Identifier: GPL-2.0-only */
/* Packets whose source may be forged. */
#pragma once

#include "flows.h"

/* Beside a verdict that drops a SYN. */
#define WORTH_A_COOKIE 0x100

/* A limit cannot tell a caller from a flood. A caller tries again, or returns a cookie. */
__noinline int appeal(const struct packet *p, enum verdict verdict, int known, __u64 now)
{
	if (!p || !(is_syn(p) || (is_gateways(&p->tuple) && !is_cell(p))))
		return verdict;
	if (!known && is_denied(&p->tuple, 0))
		return DROP_DENIED;
	if (recall(p, BY_LIMIT, now) == PATIENT &&
	    admit(&budgets.repeated, &settings.unknown, p->length, now))
		return known ? PASS_KNOWN : PASS_UNKNOWN;
	return verdict | (is_syn(p) ? WORTH_A_COOKIE : 0);
}

static __always_inline enum verdict judge_unknown(struct packet *p, __u64 key, __u64 now)
{
	struct bucket *prefix =
	    find_or_add(&prefixes, key & settings.prefix_mask[p->tuple.ipv6 & 1]);

	if (prefix && !admit(prefix, &settings.prefix, p->length, now))
		return DROP_PREFIX_LIMIT;
	return admit(&budgets.unknown, &settings.unknown, p->length, now) ? PASS_UNKNOWN
									  : DROP_UNKNOWN_LIMIT;
}

/* What a source that scans or floods has lost. Returns 0 if this is none of that. */
static __always_inline int judge_conduct(struct xdp_md *frame, struct packet *p,
					 struct source *source, struct ban *ban,
					 enum listing listing, __u64 key, __u64 now)
{
	if (ban) {
		int is_flood = ban->reason == FLOOD;

		if (is_plausible(frame, p, is_flood, &ban->spared, now))
			return 0;
		return DROP_BANNED | (is_flood && is_syn(p) ? WORTH_A_COOKIE : 0);
	}
	enum reason scan = observe(frame, source, p, now);

	if (!scan || listing != UNLISTED)
		return 0;
	struct client *client = bpf_map_lookup_elem(&clients, &key);

	if (!(client && client->until > now) && impose_ban(key, scan, now))
		return is_plausible(frame, p, 0, 0, now) ? 0 : DROP_BANNED;
	/* It may get no answer, so it would count for good against a client that was hasty. */
	if (scan == SWEEP)
		unmark(&source->hosts, host_bit(&p->tuple));
	else
		unmark(&source->ports, port_bit(&p->tuple));
	return is_plausible(frame, p, 0, client ? &client->spared : 0, now) ? 0 : DROP_SCAN;
}

__noinline int judge_unproven(struct xdp_md *frame, struct packet *p, struct ban *ban, int has_flow,
			      __u64 now)
{
	if (!p)
		return DROP_MALFORMED;
	__u64 key = source_key(&p->tuple);
	enum listing listing = trust(&p->tuple, key);

	if (listing == ALLOWED)
		return PASS_ALLOWED;
	/* Nothing that a forger can send gets these banned. */
	int known = listing == PROTECTED || is_client(key, now);

	/* First, so that a flood from random addresses costs little and evicts nothing. */
	if (!known && !ban && !has_room(&budgets.unknown, &settings.unknown, now))
		return appeal(p, DROP_UNKNOWN_LIMIT, 0, now);
	if (listing == UNLISTED && is_denied(&p->tuple, 0))
		return DROP_DENIED;
	struct source *source = find_or_add(&sources, key);

	if (!source)
		return known ? PASS_KNOWN : judge_unknown(p, key, now);
	struct tuple open = from_anyone(&p->tuple);
	int is_talk = has_flow && !is_syn(p);
	int invited = is_talk || (has_flow && !(ban && ban->reason == FLOOD)) ||
		      (p->tuple.protocol == IPPROTO_UDP && find_flow(&open, now));
	int verdict = invited ? 0 : judge_conduct(frame, p, source, ban, listing, key, now);

	if (!verdict) {
		verdict = DROP_SOURCE_LIMIT;
		if (admit(&source->unsolicited, &settings.source, p->length, now))
			verdict = known ? PASS_KNOWN : judge_unknown(p, key, now);
		else if (!is_talk && floods(source, now) && !known)
			impose_ban(key, FLOOD, now);
		if (verdict >= DROP_MALFORMED)
			verdict = appeal(p, verdict, known, now);
	}
	if (verdict < DROP_MALFORMED && !has_flow && p->tuple.protocol != IPPROTO_TCP)
		mark(&source->asked, port_bit(&p->tuple));
	record(source, verdict & ~WORTH_A_COOKIE, p->length, now);
	return verdict;
}
