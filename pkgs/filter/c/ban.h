/* SPDX-License-Identifier: GPL-2.0-only */
/* Bans. An address may be forged or shared, so one that the filter makes stops only the misuse. */
#pragma once

#include "patience.h"
#include "scan.h"

/* A source that keeps to its limit for this long has stopped flooding. */
#define RESPITE (SECOND / 4)

/* For a packet over the source's limit: whether it has been so for long enough to be banned. */
static __always_inline int floods(struct source *source, __u64 now)
{
	if (now > source->over_last + RESPITE)
		source->over_since = now;
	source->over_last = now;
	return settings.flood_after && now >= source->over_since + settings.flood_after;
}

/* Returns whether the source is now banned. */
__noinline int impose_ban(__u64 key, enum reason reason, __u64 now)
{
	struct ban fresh = {now, now + settings.ban_time, 1, reason, 0};
	struct ban *ban = bpf_map_lookup_elem(&bans, &key);

	if (ban) {
		__u64 until = READ(ban->until);

		if (until > now)
			return 1;
		if (now < until + settings.ban_forget) {
			__u64 time = (until - ban->since) * settings.ban_growth;

			fresh.offences = ban->offences + 1;
			if (time > settings.ban_time)
				fresh.until =
				    now + (time < settings.ban_max ? time : settings.ban_max);
		}
	}
	/* CPUs that race here write the same ban. */
	if (bpf_map_update_elem(&bans, &key, &fresh, BPF_ANY)) {
		count(BANS_FULL, 0);
		return 0;
	}
	count(BAN_MADE, 0);
	struct source *source = bpf_map_lookup_elem(&sources, &key);

	if (source)
		source->scanning = SENTENCED;
	return 1;
}

/* Many calls at once look like a scan until they are answered. */
__noinline int reconsider(struct source *source, __u64 key, __u64 now)
{
	enum { APPEAL = 3 };

	if (!source || source->scanning != SENTENCED)
		return 0;
	struct ban *ban = bpf_map_lookup_elem(&bans, &key);

	if (!ban || ban->reason <= FLOOD || now > ban->since + APPEAL * SECOND)
		return 0;
	if (ban->reason == SWEEP ? reaches(&source->hosts, settings.scan_hosts / 2)
				 : reaches(&source->ports, settings.scan_ports / 2))
		return 0;
	source->scanning = 0;
	return bpf_map_delete_elem(&bans, &key);
}

/* In force. An operator's comes first, since it stops everything. */
static __always_inline struct ban *find_ban(const struct tuple *tuple, __u64 key, __u64 now)
{
	struct ban *ban = bpf_map_lookup_elem(&bans, &key), *block;

	/* The daemon lifts a trusted source's ban, but a /64 may be only partly trusted. */
	if (ban && (ban->until <= now || (tuple->ipv6 && find_network(&trusted, tuple))))
		ban = 0;
	if (ban && ban->reason == MANUAL)
		return ban;
	block = find_network(&blocks, tuple);
	return block && block->until > now && trust(tuple, key) == UNLISTED ? block : ban;
}

/* Whether an honest user could have sent this, from an address that scans or floods.
 * `spared` is when a port that is not known to be open last got through.
 */
__noinline int is_plausible(struct xdp_md *frame, const struct packet *p, int is_flood,
			    __u64 *spared, __u64 now)
{
	if (!p || p->tcp_flags & RST)
		return 0;
	/* A later fragment may be part of anything. */
	if (p->shape == SILENT)
		return !is_flood || !p->transport;
	if (!is_flood && (is_dns_answer(p) || has_visited(&p->tuple, now)))
		return 1;
	enum patience patience = recall(p, BY_BAN, now);

	if (is_flood && (patience == HASTY || (patience == FIRST && is_syn(p))))
		return 0;
	enum offer offer = offer_for(frame, &p->tuple, now);

	/* So that a scan does not find the open ports, TCP must ask twice. */
	if (offer == CONNECTED || is_lease(&p->tuple) ||
	    (offer && (p->tuple.protocol != IPPROTO_TCP || patience == PATIENT)))
		return 1;
	if (patience != PATIENT || !spared || now - *spared < SECOND)
		return 0;
	*spared = now;
	return 1;
}
