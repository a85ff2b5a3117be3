/* SPDX-License-Identifier: GPL-2.0-only */
/* A keyed hash of a packet's ends, by SipHash-1-3. */
#pragma once

#include "tables.h"

#define ROTATE(word, bits) ((word) << (bits) | (word) >> (64 - (bits)))

static __always_inline void stir(__u64 *v)
{
	v[0] += v[1], v[1] = ROTATE(v[1], 13) ^ v[0], v[0] = ROTATE(v[0], 32);
	v[2] += v[3], v[3] = ROTATE(v[3], 16) ^ v[2];
	v[0] += v[3], v[3] = ROTATE(v[3], 21) ^ v[0];
	v[2] += v[1], v[1] = ROTATE(v[1], 17) ^ v[2], v[2] = ROTATE(v[2], 32);
}

static __always_inline void absorb(__u64 *v, __u64 word)
{
	v[3] ^= word;
	stir(v);
	v[0] ^= word;
}

__noinline __u64 digest(const struct tuple *tuple, __u32 seq, __u32 salt)
{
	__u64 v[4] = {
	    settings.secret[0] ^ 0x736f6d6570736575, settings.secret[1] ^ 0x646f72616e646f6d,
	    settings.secret[0] ^ 0x6c7967656e657261, settings.secret[1] ^ 0x7465646279746573};
	const __u32 *words = (const __u32 *)tuple;

	if (!tuple)
		return 0;
#pragma unroll
	for (int at = 0; at < sizeof(*tuple) / 4; at += 2)
		absorb(v, (__u64)words[at + 1] << 32 | words[at]);
	absorb(v, (__u64)salt << 32 | seq);
	absorb(v, (sizeof(*tuple) + 8) << 56);
	v[2] ^= 0xff;
	stir(v), stir(v), stir(v);
	return v[0] ^ v[1] ^ v[2] ^ v[3];
}
