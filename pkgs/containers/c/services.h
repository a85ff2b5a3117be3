/* SPDX-License-Identifier: GPL-2.0-only */
/* Kubernetes' Services. A pod's socket dials a backend in the Service's place. */
#pragma once

#include "addresses.h"

/* How many Services one socket can tell apart in its answers. */
#define REMEMBERED 8
/* The address of a node port. */
#define ANY_NODE 0xffffffff

/* With network 0, it is some tenant's, and so is closed to the others. With port 0 too, it is a
 * node. */
struct service {
	__u64 network;
	__be32 address;
	__u16 port, protocol;
};

/* As the pod sees it. */
struct backend {
	__be32 address;
	__u32 port;
};

struct backends {
	__u32 count, is_sticky;
	struct backend list[MAX_BACKENDS];
};

struct dialled {
	/* It keeps a datagram socket with one backend. */
	__u32 salt, turn;
	struct backend services[REMEMBERED], backends[REMEMBERED];
};

struct affinity {
	struct service service;
	__u32 zone, reserved;
};

TABLE(affinities, LRU_HASH, 0, struct affinity, struct backend, 1);
TABLE(services, HASH, BPF_F_NO_PREALLOC, struct service, struct backends, MAX_FRONTENDS);
TABLE(dials, SK_STORAGE, BPF_F_NO_PREALLOC, int, struct dialled, 0);

/* Returns REMEMBERED if the socket has reached no Service there. */
__noinline __u32 place_in(const struct dialled *dialled, __be32 address, __u32 port)
{
	for (int at = 0; dialled && at < REMEMBERED; at++)
		if (dialled->backends[at].address == address && dialled->backends[at].port == port)
			return at;
	return REMEMBERED;
}

/* Returns the place of the backend that the pod has dialled before, if that is still there. */
__noinline __u32 keep_to(const struct backends *backends, const struct affinity *who, __u32 other)
{
	if (!backends || !who)
		return other;

	struct backend *last = bpf_map_lookup_elem(&affinities, who);

	for (__u32 at = 0; last && at < MAX_BACKENDS && at < backends->count; at++)
		if (backends->list[at].address == last->address &&
		    backends->list[at].port == last->port)
			return at;

	__u64 at = other;

	barrier_var(at);
	bpf_map_update_elem(&affinities, who, &backends->list[at % MAX_BACKENDS], BPF_ANY);
	return other;
}

static __always_inline struct backends *find_backends(const struct service *service)
{
	struct backends *backends = bpf_map_lookup_elem(&services, service);
	struct service node = {0, service->address, 0, IPPROTO_TCP}, node_port = *service;

	node_port.address = ANY_NODE;
	return backends || !bpf_map_lookup_elem(&services, &node)
		   ? backends
		   : bpf_map_lookup_elem(&services, &node_port);
}

/* Returns an errno. It changes `to` only if that is a Service of the pod's tenant. */
static __always_inline int to_backend(struct bpf_sock *sk, __u32 zone, struct end *to)
{
	struct container *pod = settings.has_pods ? in_zone(zone) : NULL;

	if (!pod || !is_pod(pod) || !is_ipv4(&to->address))
		return 0;

	struct service service = {pod->network, to->address.words[3], to->port, to->protocol};
	struct backends *backends = find_backends(&service);
	struct dialled *dialled =
	    bpf_sk_storage_get(&dials, sk, NULL, backends ? BPF_SK_STORAGE_GET_F_CREATE : 0);
	__u64 at;

	if (!backends) {
		/* A backend that is dialled directly answers in its own name. */
		at = place_in(dialled, service.address, service.port);
		if (dialled && at < REMEMBERED)
			dialled->backends[at] = (struct backend){};
		service.network = 0;
		return bpf_map_lookup_elem(&services, &service) ? -ENETUNREACH : 0;
	}
	if (!dialled)
		return -ENOMEM;
	if (!backends->count)
		return -ECONNREFUSED;
	if (!dialled->salt)
		dialled->salt = bpf_get_prandom_u32();
	at = (backends->is_sticky ? pod->number : dialled->salt) % backends->count;
	if (backends->is_sticky)
		at = keep_to(backends, &(struct affinity){service, zone}, at);
	barrier_var(at);

	struct backend backend = backends->list[at % MAX_BACKENDS];

	at = place_in(dialled, backend.address, backend.port);
	if (at >= REMEMBERED)
		at = dialled->turn++;
	barrier_var(at);
	dialled->services[at % REMEMBERED] = (struct backend){service.address, service.port};
	dialled->backends[at % REMEMBERED] = backend;
	to->address = ipv4(backend.address);
	to->port = backend.port;
	return 0;
}

/* For a peer's name, once that is as the pod sees it. */
static __always_inline void show_service(struct bpf_sock *sk, void *name, __u32 length)
{
	struct dialled *dialled =
	    settings.has_pods ? bpf_sk_storage_get(&dials, sk, NULL, 0) : NULL;
	__u32 family = family_of(name);
	struct end end = {};
	__u64 at;

	if (!dialled || !read_end(&end, name, family, length) || !is_ipv4(&end.address) ||
	    !end.port)
		return;
	at = place_in(dialled, end.address.words[3], end.port);
	if (at >= REMEMBERED)
		return;
	end = (struct end){ipv4(dialled->services[at].address), dialled->services[at].port};
	write_end(&end, name, family);
}
