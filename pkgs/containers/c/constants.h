/* SPDX-License-Identifier: GPL-2.0-only */
/* Numbers that the agent must know too. Its own are generated from these. */
#pragma once

enum constant {
	/* A zone is its slot, and above that a count of the slot's runs. */
	SLOT_BITS = 14,
	/* How deep a container's cgroup may lie. */
	LEVELS = 8,
	MAX_RULES = 128,
	/* The host, as each tenant sees it: the first address of the subnet. It has slot 0. */
	GATEWAY = 1,
	/* Each container's loopback addresses are a block of this many bits, from this address on.
	 */
	LOOPBACKS = 0x7f800000,
	LOOPBACK_BITS = 9,
	/* How many of a container's ports stand for those that it listens on. */
	ALIASES = 16,
	MAX_BACKENDS = 256,
	MAX_FRONTENDS = 32768,
	MAX_REQUEST = 8192,
	/* Of a pod's NetworkPolicies, with one for each port or range. */
	MAX_PERMITS = 256,
	/* Of all tenants' entries in connection tracking. */
	MAX_TRACKED = 1 << 19,
	/* Room for the networks that only a rule of their own allows. */
	GUARDED = 13,
	/* Above the server's port and every pid, and below the ports that the kernel picks. */
	FIRST_PORT = 1 << 30,
	/* Of a container's id and of its cgroup's path, with the NUL. */
	ID_SIZE = 128,
	PATH_SIZE = 256,
};

/* Only a type that is used gets into the object file. */
const volatile enum constant constant;
