/* SPDX-License-Identifier: GPL-2.0-only */
/* What a gateway tells a filter. The filter pins the table, and the gateway writes it. */
#pragma once

#include "common.h"

/* READY is there once the rest has been written. */
enum tunnel_kind { READY, ESP_SPI, IKE_SPI, PEER };

struct tunnel_key {
	enum tunnel_kind kind;
	__u32 unused;
	__u64 value;
};

TABLE(tunnels, HASH, 0, struct tunnel_key, __u32, 8192);
