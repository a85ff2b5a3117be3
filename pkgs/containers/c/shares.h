/* SPDX-License-Identifier: GPL-2.0-only */
/* Each tenant's share of connection tracking.
 *
 * An account may grow while it holds less than is left of the tenants' room. So one takes at most
 * half, and however many are greedy, some is left for the next. What strangers open at a tenant's
 * published ports has an account of its own.
 */
#pragma once

#include "tables.h"
#include <bpf/bpf_tracing.h>

enum { ALL_TENANTS, CT_CONFIRMED = 8 };

/* By a tenant's id, or its complement for what comes in. */
TABLE(accounts, HASH, BPF_F_NO_PREALLOC, __u64, __u64, 1 << 14);
/* The account that has paid for each entry, by the entry's address. */
TABLE(tracked, HASH, BPF_F_NO_PREALLOC, __u64, __u64, MAX_TRACKED);

static __always_inline __u64 *balance(__u64 account)
{
	__u64 *found = bpf_map_lookup_elem(&accounts, &account);

	if (found)
		return found;
	bpf_map_update_elem(&accounts, &account, &(__u64){0}, BPF_NOEXIST);
	return bpf_map_lookup_elem(&accounts, &account);
}

__noinline int release(__u64 entry)
{
	__u64 *payer = bpf_map_lookup_elem(&tracked, &entry), *own, *all;

	if (payer && (own = balance(*payer)) && (all = balance(ALL_TENANTS)) &&
	    !bpf_map_delete_elem(&tracked, &entry)) {
		__sync_fetch_and_add(own, -1);
		__sync_fetch_and_add(all, -1);
	}
	return 0;
}

/* A new entry goes into the table only once its packet has passed. */
__noinline int may_track(__u64 account, __u64 entry)
{
	if (!entry || BPF_CORE_READ((struct nf_conn *)entry, status) & CT_CONFIRMED)
		return 1;
	/* The end of the last one at this address may have been missed. */
	release(entry);

	__u64 *own = balance(account), *all = balance(ALL_TENANTS);

	if (!own || !all || (__s64)(*own + *all) >= (__s64)known().room ||
	    bpf_map_update_elem(&tracked, &entry, &account, BPF_NOEXIST))
		return 0;
	__sync_fetch_and_add(own, 1);
	__sync_fetch_and_add(all, 1);
	return 1;
}

/* Every entry ends here. The function that frees it could be inlined into its caller. */
SEC("fentry/nf_ct_remove_expectations")
int BPF_PROG(vg_untracked, struct nf_conn *entry)
{
	__u64 address;

	/* The verifier takes it for a number only after a copy. */
	bpf_probe_read_kernel(&address, sizeof(address), &entry);
	return release(address);
}
