/* Tells the daemon why a tunnel does not come up, for `vpnguard status`. */
#include "vpnguard.h"

uint32_t vpnguard_peer(ike_sa_t *ike_sa)
{
	peer_cfg_t *peer = ike_sa ? ike_sa->get_peer_cfg(ike_sa) : NULL;
	enumerator_t *children;
	child_cfg_t *child;
	uint32_t id = 0;

	if (!peer)
		return 0;
	children = peer->create_child_cfg_enumerator(peer);
	if (children->enumerate(children, &child))
		id = child->get_reqid(child);
	children->destroy(children);
	return id;
}

/* A handshake moves to port 4500 once its first message has been answered. */
static bool is_stuck_after_move(ike_sa_t *ike_sa)
{
	ike_sa_id_t *id = ike_sa->get_id(ike_sa);

	return ike_sa->get_state(ike_sa) == IKE_CONNECTING && id->get_responder_spi(id);
}

static const char *cause_of(ike_sa_t *ike_sa, alert_t alert, va_list args)
{
	switch (alert) {
	case ALERT_LOCAL_AUTH_FAILED:
	case ALERT_PEER_AUTH_FAILED:
		return "authentication";
	case ALERT_PROPOSAL_MISMATCH_IKE:
	case ALERT_PROPOSAL_MISMATCH_CHILD:
		return "cipher";
	case ALERT_TS_MISMATCH:
		return "subnets";
	case ALERT_RETRANSMIT_SEND:
		(void)va_arg(args, packet_t *);
		return va_arg(args, int) >= 3 && is_stuck_after_move(ike_sa) ? "blocked" : NULL;
	case ALERT_RETRANSMIT_SEND_TIMEOUT:
		return is_stuck_after_move(ike_sa) ? "blocked" : "timeout";
	default:
		return NULL;
	}
}

static bool alert(listener_t *this, ike_sa_t *ike_sa, alert_t alert, va_list args)
{
	uint32_t peer = vpnguard_peer(ike_sa);
	const char *cause = peer ? cause_of(ike_sa, alert, args) : NULL;

	if (cause)
		vpnguard_post(chunk_empty, "alert %u %s", peer, cause);
	return TRUE;
}

listener_t vpnguard_alerts = {.alert = alert};
