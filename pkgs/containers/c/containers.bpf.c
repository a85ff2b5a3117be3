// SPDX-License-Identifier: GPL-2.0-only
/* Containers that share an empty network namespace, and whose sockets are made in the host's.
 *
 * Each has a slot, which gives it real addresses that no other has, and a zone, which gives its
 * sockets ports of their own. The hooks turn the addresses that it sees into real ones and back.
 * The guard and the LSM programs trust none of that, and judge only what is real.
 *
 * The loader attaches each program as its section says.
 */
#include "guard.h"
#include "ioctls.h"
#include "lookup.h"
#include "lsm.h"
#include "names.h"
#include "options.h"
#include "sockets.h"
#include "strays.h"
#include "views.h"

/* The kernel lets only such programs read its memory. */
char licence[] SEC("license") = "GPL";
