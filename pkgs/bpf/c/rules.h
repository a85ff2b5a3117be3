/* Finds the first rule that a packet matches, in a time that hardly grows with their number.
 *
 * Each field's value is looked up among sorted bounds, which gives a vector with a bit for each
 * rule that accepts it. The vectors are then intersected. core/src/rules.rs describes the table.
 */
#pragma once

#include "frame.h"

enum field { MAC, VLAN, PROTOCOL, IPV4, IPV6, PORT, FIELDS };

/* Other than IPv6 addresses, values are counted from VALUE. */
enum { ABSENT, HIDDEN, VALUE };

struct search {
	/* Where its bounds are, or 0 if no rule has this field. There are 2^steps of them. */
	__u32 start, steps;
};

struct layout {
	struct search fields[FIELDS];
	/* The table's size, less one. */
	__u32 mask;
	/* Of a vector, after its summary. It is 0 if there is no rule. */
	__u32 words;
	__u32 copies_unmatched;
};

const volatile struct layout layout;

/* One value, whose size the loader sets. It starts with the vector of the rules that exclude. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_RDONLY_PROG);
	__uint(key_size, 4);
	__uint(value_size, 8);
	__uint(max_entries, 1);
} rules SEC(".maps");

#define WORD(at) table[(at)&layout.mask]
#define USES(field) layout.fields[field].start

/* Returns where the value's row is. It takes no branch, for the sake of the verifier and the CPU.
 */
static __always_inline __u64 find(const __u64 *table, enum field field, const __u64 *key, int limbs)
{
	__u64 at = layout.fields[field].start, steps = layout.fields[field].steps;

	for (__u64 step = (__u64)(limbs + 1) << steps >> 1; steps--; step >>= 1) {
		__s64 below = 0;

		for (int limb = 0; limb < limbs; limb++)
			below = (__s64)(key[limb] - WORD(at + step + limb) + below) >> 63;
		barrier_var(below);
		at += step & ~below;
	}
	return WORD(at + limbs);
}

static __always_inline __u64 find_value(const __u64 *table, enum field field, __u64 key)
{
	return USES(field) ? find(table, field, &key, 1) : 0;
}

static __always_inline __u64 find_address(const __u64 *table, const struct packet *p,
					  const __be32 *address)
{
	__u64 high = (__u64)bpf_ntohl(address[0]) << 32 | bpf_ntohl(address[1]);
	__u64 low = (__u64)bpf_ntohl(address[2]) << 32 | bpf_ntohl(address[3]);
	__u64 limbs[3] = {low << 16 >> 16, high << 32 >> 16 | low >> 48, high >> 32};

	if (USES(IPV6) && p->tuple.ipv6)
		return find(table, IPV6, limbs, 3);
	return find_value(table, IPV4, p->is_ip ? VALUE + (high >> 32) : ABSENT);
}

static __always_inline __u64 port_key(const struct frame *f, __be16 port)
{
	return f->has_ports ? VALUE + bpf_ntohs(port) : f->hides_ports ? HIDDEN : ABSENT;
}

struct rows {
	__u64 macs[2], addresses[2], ports[2], vlan, protocol;
};

/* A row has three vectors: for the value at either end, as the source, and as the destination. */
static __always_inline __u64 both_ends(const __u64 *table, const __u64 *ends, __u32 word)
{
	__u32 size = layout.words + 1;

	return (WORD(ends[0] + word) | WORD(ends[1] + word)) & WORD(ends[0] + size + word) &
	       WORD(ends[1] + 2 * size + word);
}

static __always_inline __u64 intersect(const __u64 *table, const struct rows *rows, __u32 word)
{
	__u64 bits = ~0ULL;

	if (USES(MAC))
		bits &= both_ends(table, rows->macs, word);
	if (USES(IPV4))
		bits &= both_ends(table, rows->addresses, word);
	if (USES(PORT))
		bits &= both_ends(table, rows->ports, word);
	if (USES(VLAN))
		bits &= WORD(rows->vlan + word);
	if (USES(PROTOCOL))
		bits &= WORD(rows->protocol + word);
	return bits;
}

__noinline int is_included(const struct frame *f)
{
	__u32 zero = 0;
	const __u64 *table = bpf_map_lookup_elem(&rules, &zero);

	if (!f || !table)
		return 0;
	const struct packet *p = &f->p;
	struct rows rows = {
	    {find_value(table, MAC, VALUE + f->source_mac),
	     find_value(table, MAC, VALUE + f->destination_mac)},
	    {find_address(table, p, p->tuple.local), find_address(table, p, p->tuple.remote)},
	    {find_value(table, PORT, port_key(f, p->tuple.local_port)),
	     find_value(table, PORT, port_key(f, p->tuple.remote_port))},
	    find_value(table, VLAN, VALUE + f->vlan),
	    find_value(table, PROTOCOL, p->is_ip ? VALUE + p->tuple.protocol : ABSENT),
	};
	/* A vector's first word says which of its others have any bit. */
	__u64 candidates = intersect(table, &rows, 0);

	for (__u32 word = 1; candidates && word <= layout.words; word++, candidates >>= 1) {
		__u64 bits = candidates & 1 ? intersect(table, &rows, word) : 0;

		if (bits)
			return !(bits & -bits & WORD(word));
	}
	return layout.copies_unmatched;
}
