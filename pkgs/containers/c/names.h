/* SPDX-License-Identifier: GPL-2.0-only */
/* The host name, and the paths that lead to /proc/net. */
#pragma once

#include "tables.h"

/* Where the OCI hook mounts the view. No mount can cover the net folder of every process. */
#define VIEW "/proc/fs/nfsd"
/* What may follow the folder: more than any of the view's names. */
#define REST 32

SEC("cgroup_syscall/uname/exit")
int vg_uname(struct uname_call *ctx)
{
	struct container *container = current_container();
	char *name = ctx->names->node;
	int size = sizeof(ctx->names->node) - 1, is_renamed = 0;

	if (!container || container->uts != task()->nsproxy->uts_ns->ns.inum)
		return PASS;
	for (int at = 0; at < size; at++)
		is_renamed |= name[at] ^ container->hidden_name[at];
	if (!is_renamed || !container->hidden_name[0])
		__builtin_memcpy(name, container->hostname, sizeof(ctx->names->node) - 1);
	return PASS;
}

#define STARTS(text, prefix)                                                                       \
	({                                                                                         \
		int same = 1;                                                                      \
		_Pragma("unroll") for (int i = 0; i < sizeof(prefix) - 1; i++) same &=             \
		    (text)[i] == (prefix)[i];                                                      \
		same;                                                                              \
	})

/* This is for convenience. A path that it misses leads to the empty namespace's files. */
SEC("cgroup_syscall/open/entry")
int vg_open(struct open_call *ctx)
{
	char *path = ctx->path, *at = path + sizeof("/proc"), rest[REST];

	if (!STARTS(path, "/proc/"))
		return PASS;
	if (STARTS(at, "self/")) {
		at += sizeof("self");
	} else if (STARTS(at, "thread-self/")) {
		at += sizeof("thread-self");
	} else {
		int digits = 0;

		while (digits < 8 && at[digits] >= '0' && at[digits] <= '9')
			digits++;
		if (digits && at[digits] == '/')
			at += digits + 1;
	}
	if (!STARTS(at, "net") || (at[3] && at[3] != '/') || !current_container() ||
	    has_own_network())
		return PASS;

	__builtin_memcpy(rest, at + 3, REST);
	if (rest[REST - 1])
		return PASS;
	__builtin_memcpy(path, VIEW, sizeof(VIEW) - 1);
	__builtin_memcpy(path + sizeof(VIEW) - 1, rest, REST);
	return PASS;
}
