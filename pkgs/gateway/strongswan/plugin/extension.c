/*
 * Agrees with another vpnguard gateway on repair, counts of lost cells and hails.
 *
 * Each end puts a private status notification in its IKE_AUTH message, where it is encrypted
 * and authenticated. Others ignore it. Its two bytes are a version, and which gateway of a pair the
 * sender is. charon hands an SA's extensions on when it is rekeyed.
 */
#include "vpnguard.h"

#define NOTIFICATION 58246
#define REVISION 1

static const char *const MEMBERS[] = {"single", "first", "second"};

static ike_extension_t extension_of(int member)
{
	return EXT_PRIVATE_MARKER | 1 << member;
}

const char *vpnguard_member(ike_sa_t *ike_sa)
{
	for (int member = 0; ike_sa && member < countof(MEMBERS); member++)
		if (ike_sa->supports_extension(ike_sa, extension_of(member)))
			return MEMBERS[member];
	return "plain";
}

static bool message(listener_t *this, ike_sa_t *ike_sa, message_t *message, bool incoming,
		    bool plain)
{
	notify_payload_t *notification;
	chunk_t data;

	if (!plain || message->get_exchange_type(message) != IKE_AUTH)
		return TRUE;
	if (!incoming) {
		int own =
		    lib->settings->get_int(lib->settings, "%s.plugins.vpnguard.member", 0, lib->ns);

		message->add_notify(message, FALSE, NOTIFICATION, chunk_from_chars(REVISION, own));
		return TRUE;
	}
	notification = message->get_notify(message, NOTIFICATION);
	data = notification ? notification->get_notification_data(notification) : chunk_empty;
	if (data.len >= 2 && data.ptr[0] >= REVISION && data.ptr[1] < countof(MEMBERS))
		ike_sa->enable_extension(ike_sa, extension_of(data.ptr[1]));
	return TRUE;
}

listener_t vpnguard_extension = {.message = message};
