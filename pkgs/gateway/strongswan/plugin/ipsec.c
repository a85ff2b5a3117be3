/* Hands SAs to the daemon, which decides whether to take them. */
#include "vpnguard.h"

#include <inttypes.h>

/* strongSwan adds %H to printf. Unlike -Wno-format, this leaves -Wformat-security in force. */
#pragma GCC diagnostic ignored "-Wformat"
#pragma GCC diagnostic ignored "-Wformat-extra-args"

/* IKEv2 counts selectors in one byte, and an IPv6 range takes 80 characters. */
#define RANGES (255 * 80 + 1)

/* Writes "first-last,...". Fails on ports and protocols, which the daemon cannot enforce. */
static bool print_ranges(char out[RANGES], linked_list_t *selectors)
{
	enumerator_t *each = selectors->create_enumerator(selectors);
	traffic_selector_t *ts;
	size_t used = 0;
	bool ok = TRUE;

	while (ok && each->enumerate(each, &ts)) {
		host_t *first = host_create_from_chunk(AF_UNSPEC, ts->get_from_address(ts), 0);
		host_t *last = host_create_from_chunk(AF_UNSPEC, ts->get_to_address(ts), 0);

		/* "+" prints the zero address as digits rather than as "%any". */
		used +=
		    snprintf(out + used, RANGES - used, "%s%+H-%+H", used ? "," : "", first, last);
		ok = used < RANGES && !ts->get_protocol(ts) && !ts->get_from_port(ts) &&
		     ts->get_to_port(ts) == UINT16_MAX;
		DESTROY_IF(first);
		DESTROY_IF(last);
	}
	each->destroy(each);
	return ok && used;
}

static const char *flaw_of(kernel_ipsec_add_sa_t *sa, char *local, char *remote)
{
	/* charon falls back to plain tunnel mode in silence when the peer declines IP-TFS. */
	if (sa->mode != MODE_IPTFS)
		return "no-iptfs";
	if (sa->iptfs_dont_frag)
		return "no-fragments";
	if (!sa->encap)
		return "no-udp";
	if (sa->enc_alg != ENCR_AES_GCM_ICV16 || !sa->esn || sa->ipcomp != IPCOMP_NONE)
		return "cipher";
	if (!print_ranges(local, sa->inbound ? sa->dst_ts : sa->src_ts) ||
	    !print_ranges(remote, sa->inbound ? sa->src_ts : sa->dst_ts))
		return "ports";
	return NULL;
}

static status_t status_of(bool ok)
{
	return ok ? SUCCESS : FAILED;
}

static kernel_feature_t get_features(kernel_ipsec_t *this)
{
	return KERNEL_REQUIRE_UDP_ENCAPSULATION | KERNEL_NO_POLICY_UPDATES | KERNEL_SA_USE_TIME;
}

static status_t get_spi(kernel_ipsec_t *this, host_t *src, host_t *dst, uint8_t protocol,
			uint32_t *spi)
{
	char answer[VPNGUARD_LINE];

	if (!vpnguard_request(answer, chunk_empty, "spi"))
		return FAILED;
	*spi = htonl(strtoul(answer, NULL, 16));
	return SUCCESS;
}

static status_t get_cpi(kernel_ipsec_t *this, host_t *src, host_t *dst, uint16_t *cpi)
{
	return NOT_SUPPORTED;
}

static status_t add_sa(kernel_ipsec_t *this, kernel_ipsec_sa_id_t *id, kernel_ipsec_add_sa_t *sa)
{
	char local[RANGES], remote[RANGES];
	const char *flaw = flaw_of(sa, local, remote);

	if (flaw) {
		DBG1(DBG_KNL, "vpnguard: refusing the SA: %s", flaw);
		vpnguard_post(chunk_empty, "alert %u %s", sa->reqid, flaw);
		return FAILED;
	}
	return status_of(vpnguard_request(
	    NULL, sa->enc_key, "add %x %+H %u %+H %u %s %u %s %llu %llu %s %s %s", ntohl(id->spi),
	    id->src, id->src->get_port(id->src), id->dst, id->dst->get_port(id->dst),
	    sa->inbound ? "in" : "out", sa->reqid, sa->initiator ? "initiator" : "responder",
	    (unsigned long long)sa->lifetime->time.rekey,
	    (unsigned long long)sa->lifetime->time.life,
	    vpnguard_member(charon->bus->get_sa(charon->bus)), local, remote));
}

/* Peers choose outbound SPIs freely, so an SA is named by its SPI and both of its ends. */
static bool request_on_sa(char *answer, const char *verb, kernel_ipsec_sa_id_t *id,
			  const char *rest)
{
	return vpnguard_request(answer, chunk_empty, "%s %x %+H %u %+H %u%s", verb, ntohl(id->spi),
				id->src, id->src->get_port(id->src), id->dst,
				id->dst->get_port(id->dst), rest);
}

static status_t update_sa(kernel_ipsec_t *this, kernel_ipsec_sa_id_t *id,
			  kernel_ipsec_update_sa_t *to)
{
	char ends[VPNGUARD_LINE];

	snprintf(ends, sizeof(ends), " %+H %u %+H %u", to->new_src,
		 to->new_src->get_port(to->new_src), to->new_dst,
		 to->new_dst->get_port(to->new_dst));
	return status_of(request_on_sa(NULL, "move", id, ends));
}

static status_t query_sa(kernel_ipsec_t *this, kernel_ipsec_sa_id_t *id,
			 kernel_ipsec_query_sa_t *query, uint64_t *bytes, uint64_t *packets,
			 time_t *time)
{
	char answer[VPNGUARD_LINE];
	uint64_t idle;

	if (!request_on_sa(answer, "query", id, "") ||
	    sscanf(answer, "%" SCNu64 " %" SCNu64 " %" SCNu64, bytes, packets, &idle) != 3)
		return FAILED;
	if (time)
		*time = *packets ? time_monotonic(NULL) - idle : 0;
	return SUCCESS;
}

static status_t del_sa(kernel_ipsec_t *this, kernel_ipsec_sa_id_t *id, kernel_ipsec_del_sa_t *sa)
{
	return status_of(request_on_sa(NULL, "delete", id, ""));
}

/* Selectors travel with each SA, and confinement is the firewall's job: there are no policies. */
static status_t manage_policy(kernel_ipsec_t *this, kernel_ipsec_policy_id_t *id,
			      kernel_ipsec_manage_policy_t *policy)
{
	return SUCCESS;
}

static status_t query_policy(kernel_ipsec_t *this, kernel_ipsec_policy_id_t *id,
			     kernel_ipsec_query_policy_t *query, time_t *use_time)
{
	return NOT_SUPPORTED;
}

static status_t flush(kernel_ipsec_t *this)
{
	return NOT_SUPPORTED;
}

static bool bypass_socket(kernel_ipsec_t *this, int fd, int family)
{
	return TRUE;
}

static bool enable_udp_decap(kernel_ipsec_t *this, int fd, int family, uint16_t port)
{
	return TRUE;
}

static void destroy(kernel_ipsec_t *this)
{
}

kernel_ipsec_t *vpnguard_ipsec_create(void)
{
	static kernel_ipsec_t ipsec = {
	    .get_features = get_features,
	    .get_spi = get_spi,
	    .get_cpi = get_cpi,
	    .add_sa = add_sa,
	    .update_sa = update_sa,
	    .query_sa = query_sa,
	    .del_sa = del_sa,
	    .flush_sas = flush,
	    .add_policy = manage_policy,
	    .query_policy = query_policy,
	    .del_policy = manage_policy,
	    .flush_policies = flush,
	    .bypass_socket = bypass_socket,
	    .enable_udp_decap = enable_udp_decap,
	    .destroy = destroy,
	};

	return &ipsec;
}
