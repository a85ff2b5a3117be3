/* SPDX-License-Identifier: GPL-2.0-only */
/* Whether a packet has come before. A client waits and asks again; a scan or a flood moves on. */
#pragma once

#include "digest.h"

enum patience { FIRST, HASTY, PATIENT };

/* Each entry has 20 bits of a hash and 12 of the time, and the newest wins its place. */
struct page {
	__u32 entries[1024];
};

TABLE(sightings, ARRAY, 0, __u32, struct page, 2048);

/* Each of those who ask keeps a memory of its own. */
enum asker { BY_BAN, BY_LIMIT };

/* Notes this sighting too. */
static __always_inline enum patience recall(const struct packet *p, enum asker asker, __u64 now)
{
	/* In ticks of 67 ms. TCP's first pause is a second. */
	enum { CLOCK = 0xfff, SHORTEST = 8, LONGEST = 450 };
	__u64 hash = digest(&p->tuple, p->seq, asker);
	__u32 number = hash >> 32 & 2047, tag = hash & ~CLOCK, tick = now >> 26 & CLOCK;
	struct page *page = bpf_map_lookup_elem(&sightings, &number);

	if (!page)
		return FIRST;
	__u32 *entry = &page->entries[hash >> 54], last = READ(*entry);
	__u32 pause = (tick - last) & CLOCK;

	*entry = tag | tick;
	if ((last & ~CLOCK) != tag || pause > LONGEST)
		return FIRST;
	return pause < SHORTEST ? HASTY : PATIENT;
}
