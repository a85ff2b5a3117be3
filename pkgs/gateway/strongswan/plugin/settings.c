/* For each call, charon sorts the IKE settings of all connections, in quadratic time. Ours differ
 * only in whom they call, and each takes calls from anywhere, so it is shown just the first.
 */
#include "vpnguard.h"

static void (*add_backend)(backend_manager_t *, backend_t *);
/* Only vici adds a backend. */
static enumerator_t *(*list_all)(backend_t *, host_t *, host_t *);

static void release(void *item)
{
	ike_cfg_t *settings = item;

	settings->destroy(settings);
}

static enumerator_t *list_first(backend_t *backend, host_t *me, host_t *other)
{
	enumerator_t *all = list_all(backend, me, other);
	ike_cfg_t *first;

	first = all->enumerate(all, &first) ? first->get_ref(first) : NULL;
	all->destroy(all);
	return first ? enumerator_create_single(first, release) : enumerator_create_empty();
}

static void add_shortened(backend_manager_t *manager, backend_t *backend)
{
	list_all = backend->create_ike_cfg_enumerator;
	backend->create_ike_cfg_enumerator = list_first;
	add_backend(manager, backend);
}

void vpnguard_shorten_settings(bool on)
{
	if (on)
		add_backend = charon->backends->add_backend;
	charon->backends->add_backend = on ? add_shortened : add_backend;
}
