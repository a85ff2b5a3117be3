/*
 * The daemon judges certificates, and charon only checks that the peer has the key.
 *
 * charon is told to trust whichever certificate a peer shows. That alone lets nobody in: each
 * connection demands a group, which only the daemon's answer grants.
 */
#include "vpnguard.h"

#define LONGEST_CHAIN 8

static enumerator_t *offer_shown(credential_set_t *this, certificate_type_t type, key_type_t key,
				 identification_t *id, bool trusted)
{
	ike_sa_t *ike_sa = charon->bus->get_sa(charon->bus);
	certificate_t *shown;
	auth_cfg_t *round;

	/* By its address, so that no search for an issuer of the same name finds it. */
	if (!ike_sa || id != ike_sa->get_other_id(ike_sa))
		return NULL;
	round = ike_sa->get_auth_cfg(ike_sa, FALSE);
	shown = round->get(round, AUTH_HELPER_SUBJECT_CERT);
	return shown ? enumerator_create_single(shown, NULL) : NULL;
}

credential_set_t vpnguard_shown = {
    .create_cert_enumerator = offer_shown,
    .create_private_enumerator = (void *)return_null,
    .create_shared_enumerator = (void *)return_null,
    .create_cdp_enumerator = (void *)return_null,
    .cache_cert = (void *)nop,
};

/* Each is its length in two bytes, and its DER. */
static chunk_t append(chunk_t chain, certificate_t *certificate)
{
	chunk_t der;
	uint16_t length;

	if (!certificate->get_encoding(certificate, CERT_ASN1_DER, &der))
		return chain;
	length = htons(der.len);
	return chunk_cat("mcm", chain, chunk_from_thing(length), der);
}

static chunk_t chain_of(ike_sa_t *ike_sa, certificate_t *subject)
{
	auth_cfg_t *round = ike_sa->get_auth_cfg(ike_sa, FALSE);
	enumerator_t *rules = round->create_enumerator(round);
	chunk_t chain = append(chunk_empty, subject);
	auth_rule_t rule;
	void *value;
	int count = 1;

	while (rules->enumerate(rules, &rule, &value))
		if (rule == AUTH_HELPER_IM_CERT && count++ < LONGEST_CHAIN)
			chain = append(chain, value);
	rules->destroy(rules);
	return chain;
}

/* The one hook that charon calls for every peer's certificate, whether or not it has an issuer. */
static status_t judge(cert_validator_t *this, certificate_t *certificate, int depth, bool anchor,
		      auth_cfg_t *auth)
{
	ike_sa_t *ike_sa = charon->bus->get_sa(charon->bus);
	char groups[VPNGUARD_LINE], *rest = groups, *group;
	chunk_t chain;
	bool good;

	if (depth)
		return SUCCESS;
	if (!ike_sa)
		return FAILED;
	chain = chain_of(ike_sa, certificate);
	good = chain.len <= UINT16_MAX &&
	       vpnguard_request(groups, chain, "vouch %u %u", ike_sa->get_unique_id(ike_sa),
				vpnguard_peer(ike_sa));
	chunk_free(&chain);
	while (good && (group = strtok_r(NULL, " ", &rest)))
		auth->add(auth, AUTH_RULE_GROUP, identification_create_from_string(group));
	return good ? SUCCESS : FAILED;
}

cert_validator_t vpnguard_judge = {.check_lifetime = judge};

static bool inherit(listener_t *this, ike_sa_t *old, ike_sa_t *new)
{
	vpnguard_request(NULL, chunk_empty, "inherit %u %u", old->get_unique_id(old),
			 new->get_unique_id(new));
	return TRUE;
}

listener_t vpnguard_rekeys = {.ike_rekey = inherit};
