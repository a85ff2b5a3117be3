/*
 * charon's side of the private link to the gateway daemon, which owns the SAs and the UDP ports.
 *
 * A message is one SOCK_SEQPACKET record: a line of words, then bytes (a key or a datagram).
 * docs/internals.md lists the messages.
 */
#ifndef VPNGUARD_H
#define VPNGUARD_H

#include <daemon.h>

#define VPNGUARD_LINE 256

/* Sends a request and waits for its answer. On "ok", the words after it are left in answer. */
bool vpnguard_request(char answer[VPNGUARD_LINE], chunk_t body, const char *format, ...);

/* Sends a message that has no answer. */
bool vpnguard_post(chunk_t body, const char *format, ...);

/* Waits for a message from the daemon. Leaves its line in buffer, and returns its body. */
chunk_t vpnguard_wait(char *buffer, size_t size);

/* The daemon's number for the peer whose connection this SA has, or 0. */
uint32_t vpnguard_peer(ike_sa_t *ike_sa);

/* "plain", or if our extension is agreed, "single", "first" or "second". */
const char *vpnguard_member(ike_sa_t *ike_sa);

void vpnguard_shorten_settings(bool on);

kernel_ipsec_t *vpnguard_ipsec_create(void);
socket_t *vpnguard_socket_create(void);
extern listener_t vpnguard_alerts, vpnguard_extension, vpnguard_rekeys;
extern credential_set_t vpnguard_shown;
extern cert_validator_t vpnguard_judge;

#endif
