#include "vpnguard.h"

static bool register_hooks(plugin_t *plugin, plugin_feature_t *feature, bool add, void *data)
{
	bus_t *bus = charon->bus;
	credential_manager_t *manager = lib->credmgr;

	(add ? bus->add_listener : bus->remove_listener)(bus, &vpnguard_alerts);
	(add ? bus->add_listener : bus->remove_listener)(bus, &vpnguard_extension);
	(add ? bus->add_listener : bus->remove_listener)(bus, &vpnguard_rekeys);
	(add ? manager->add_validator : manager->remove_validator)(manager, &vpnguard_judge);
	(add ? manager->add_set : manager->remove_set)(manager, &vpnguard_shown);
	vpnguard_shorten_settings(add);
	return TRUE;
}

static char *get_name(plugin_t *this)
{
	return "vpnguard";
}

static int get_features(plugin_t *this, plugin_feature_t *features[])
{
	static plugin_feature_t all[] = {
	    PLUGIN_CALLBACK(kernel_ipsec_register, vpnguard_ipsec_create),
	    PLUGIN_PROVIDE(CUSTOM, "kernel-ipsec"),
	    PLUGIN_CALLBACK(socket_register, vpnguard_socket_create),
	    PLUGIN_PROVIDE(CUSTOM, "socket"),
	    PLUGIN_CALLBACK(register_hooks, NULL),
	    PLUGIN_PROVIDE(CUSTOM, "vpnguard-hooks"),
	};

	*features = all;
	return countof(all);
}

static void destroy(plugin_t *this)
{
}

PLUGIN_DEFINE(vpnguard)
{
	static plugin_t plugin = {
	    .get_name = get_name,
	    .get_features = get_features,
	    .destroy = destroy,
	};

	return &plugin;
}
