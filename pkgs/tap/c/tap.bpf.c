/* One session of the tap. Its settings are constants, so the verifier removes what it does not use.
 *
 * Nothing here writes to an original. A clone is sent to the destination, whose egress hook runs
 * at once on the same CPU, and only there is it marked, tagged and cut.
 */
#include "bucket.h"
#include "duplicate.h"
#include "rules.h"

enum constant { MAX_SESSIONS = 16 };
/* Only a type that is used gets into the object file, from which the daemon's is generated. */
const volatile enum constant constant;

/* The kernel will not cut off a checksum that it has yet to finish. Then this much is kept. */
#define HEADERS 128
/* Ethernet, IPv4 and UDP. */
#define LEAST_HEADERS 42

/* Where some session sends VXLAN. */
struct receiver {
	__be32 address[4];
	__u32 ipv6, port;
};

struct settings {
	struct limit cap;
	__u64 seed, duplicate_window;
	/* The source address of the frames that hold findings. */
	__u64 finder;
	/* The destination's index, or 0 to write to `captured`. */
	__u32 target;
	__u32 is_vxlan, vlan, mark;
	/* The most bytes to keep, and the most that the destination takes. */
	__u32 truncate, longest;
	__u32 one_flow_in;
	/* By these, copies are known when they come back from outside. */
	__u32 receiver_count, tag_count;
	struct receiver receivers[MAX_SESSIONS];
	__u32 tags[MAX_SESSIONS];
};

const volatile struct settings settings;

/* It outlives a release. Changing its layout needs a new version in STATE, in tap.rs. */
struct state {
	__u64 copied, bytes, truncated, oversize, lost, strayed;
	__u64 excluded, unsampled, duplicate, capped, own;
	/* For the clone that is on its way. They travel with it, since a reload may be half done.
	 */
	__u32 target, vlan, keep, is_vxlan;
};

TABLE(states, PERCPU_ARRAY, 0, __u32, struct state, 1);

struct record {
	__u64 time;
	__u32 interface, is_egress, length, kept;
	/* A tag that the kernel holds beside the frame: its type, and then its value. */
	__u32 tag, unused;
};

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 65536);
} captured SEC(".maps");

/* Only so that its type is generated. */
const struct record *record_type;
struct bucket bucket;

static __always_inline struct state *this_cpu(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&states, &zero);
}

static __always_inline int is_copy(struct __sk_buff *skb, const struct packet *p)
{
	const struct tuple *tuple = &p->tuple;
	__u32 vlan = settings.tag_count ? read_vlan(skb) : 0;

	for (__u32 at = 0; at < settings.tag_count && at < MAX_SESSIONS; at++)
		if (vlan == settings.tags[at])
			return 1;
	for (__u32 at = 0; at < settings.receiver_count && at < MAX_SESSIONS; at++) {
		const volatile struct receiver *to = &settings.receivers[at];
		__u32 differs = (tuple->protocol ^ IPPROTO_UDP) | (tuple->ipv6 ^ to->ipv6);

		for (int word = 0; word < 4; word++)
			differs |= tuple->remote[word] ^ to->address[word];
		if (!differs && (hides_ports(p) || bpf_ntohs(tuple->remote_port) == to->port))
			return 1;
	}
	return 0;
}

/* A LAN host could otherwise speak to the monitor in the gateway's name. */
__noinline int is_finding(struct __sk_buff *skb)
{
	__be16 type = 0;

	for (int tags = 0; tags <= MAX_TAGS; tags++)
		if (bpf_skb_load_bytes(skb, 2 * ETH_ALEN + 4 * tags, &type, sizeof(type)) ||
		    (type != bpf_htons(ETH_P_8021Q) && type != bpf_htons(ETH_P_8021AD)))
			break;
	return type == bpf_htons(ETH_P_802_EX1);
}

/* The same for both directions, and on every machine. */
static __always_inline int is_sampled(const struct packet *p)
{
	const struct tuple *tuple = &p->tuple;
	__u64 ports = uses_ports(p) ? ~0ULL : 0;
	__u64 ends = hash_end(tuple->local, tuple->local_port & ports) +
		     hash_end(tuple->remote, tuple->remote_port & ports);

	return !p->is_ip || hides_ports(p) ||
	       mix(ends, tuple->protocol) % settings.one_flow_in == 0;
}

/* A record's size must be a constant. */
static __always_inline long capture_within(struct __sk_buff *skb, __u64 kept, int is_egress,
					   __u32 room)
{
	struct record *record = bpf_ringbuf_reserve(&captured, sizeof(*record) + room, 0);

	if (!record)
		return -1;
	*record = (struct record){bpf_ktime_get_ns(), skb->ifindex, is_egress, skb->len, kept};
	if (skb->vlan_present)
		record->tag = bpf_ntohs(skb->vlan_proto) << 16 | skb->vlan_tci;
	load_some(skb, 0, record + 1, kept, room);
	bpf_ringbuf_submit(record, 0);
	return 0;
}

static __always_inline long capture(struct __sk_buff *skb, __u32 kept, int is_egress)
{
	if (kept <= 224)
		return capture_within(skb, kept, is_egress, 224);
	if (kept <= 1536)
		return capture_within(skb, kept, is_egress, 1536);
	if (kept <= 16384)
		return capture_within(skb, kept, is_egress, 16384);
	return capture_within(skb, kept, is_egress, settings.longest);
}

static __always_inline long send(struct __sk_buff *skb, struct state *state, __u32 kept)
{
	state->target = settings.target;
	state->vlan = settings.vlan;
	state->keep = kept;
	state->is_vxlan = settings.is_vxlan;
	long error = bpf_clone_redirect(skb, settings.target, 0);

	state->target = 0;
	return error;
}

static __always_inline void copy(struct __sk_buff *skb, struct state *state, int is_egress)
{
	__u32 length = skb->len, kept = length < settings.truncate ? length : settings.truncate;
	/* A tag that is held beside the frame moves into it when ours is added. */
	__u32 longest = settings.longest - (settings.vlan && skb->vlan_present ? 4 : 0);
	/* The kernel cuts an offloaded burst into frames on its way out. */
	int is_burst = settings.target && kept == length && skb->gso_size;
	int oversize = kept > longest && (!is_burst || skb->gso_size + LEAST_HEADERS > longest);

	if (oversize)
		kept = longest;
	if (settings.cap.burst && !admit(&bucket, &settings.cap, kept, bpf_ktime_get_coarse_ns())) {
		state->capped++;
		return;
	}
	if (settings.target ? send(skb, state, kept) : capture(skb, kept, is_egress)) {
		state->lost++;
		return;
	}
	state->copied++;
	state->bytes += kept;
	state->truncated += kept < length;
	state->oversize += oversize;
}

__noinline int decide(struct __sk_buff *skb, const struct packet *p, __u32 is_egress)
{
	struct state *state = this_cpu();

	if (!state || !p)
		return TCX_NEXT;
	/* Or a sender could hide from the sensor behind odd headers. */
	int may_select = !is_opaque(p);

	if (skb->mark == settings.mark || is_copy(skb, p) ||
	    (read_mac(skb, ETH_ALEN) == settings.finder && is_finding(skb)))
		state->own++;
	else if (layout.words && may_select && !is_included(skb, p))
		state->excluded++;
	else if (settings.one_flow_in > 1 && may_select && !is_sampled(p))
		state->unsampled++;
	else if (settings.duplicate_window &&
		 is_duplicate(skb, p, skb->ifindex << 1 | is_egress, settings.seed,
			      settings.duplicate_window))
		state->duplicate++;
	else
		copy(skb, state, is_egress);
	return TCX_NEXT;
}

static __always_inline int tap(struct __sk_buff *skb, __u32 is_egress)
{
	struct packet p __attribute__((aligned(8))) = {};

	if (layout.words || settings.one_flow_in > 1 || settings.duplicate_window ||
	    settings.receiver_count)
		read_packet(skb, &p);
	decide(skb, &p, is_egress);
	return TCX_NEXT;
}

SEC("tcx/ingress")
int vpnguard_tap_in(struct __sk_buff *skb)
{
	return tap(skb, 0);
}

SEC("tcx/egress")
int vpnguard_tap_out(struct __sk_buff *skb)
{
	return tap(skb, 1);
}

/* The daemon runs this on a frame of its own, which takes the way of a copy. */
SEC("tc")
int vpnguard_send(struct __sk_buff *skb)
{
	struct state *state = this_cpu();

	if (state && settings.target)
		send(skb, state, skb->len);
	return TCX_NEXT;
}

/* On the destination's way out. */
SEC("tcx/egress")
int vpnguard_finish(struct __sk_buff *skb)
{
	struct state *state = this_cpu();
	struct bpf_tunnel_key no_key = {};

	if (!state || state->target != skb->ifindex)
		return settings.is_vxlan ? TCX_DROP : TCX_NEXT;
	state->target = 0;
	skb->mark = settings.mark;
	if (state->keep < skb->len && bpf_skb_change_tail(skb, state->keep, 0) &&
	    skb->len > HEADERS && bpf_skb_change_tail(skb, HEADERS, 0))
		return TCX_DROP;
	if (state->vlan && bpf_skb_vlan_push(skb, bpf_htons(ETH_P_8021Q), state->vlan))
		return TCX_DROP;
	/* This replaces the original's route, whose MTU the VXLAN driver would lower. */
	if (state->is_vxlan && bpf_skb_set_tunnel_key(skb, &no_key, sizeof(no_key), 0))
		return TCX_DROP;
	return TCX_NEXT;
}

/* On a gateway's WAN, for a copy that some bridge or route has led there. */
SEC("tcx/egress")
int vpnguard_guard(struct __sk_buff *skb)
{
	if (skb->mark != settings.mark)
		return TCX_NEXT;
	struct state *state = this_cpu();

	if (state)
		state->strayed++;
	return TCX_DROP;
}

/* A VXLAN device also listens, which would be a way into this machine. */
SEC("tcx/ingress")
int vpnguard_deafen(struct __sk_buff *skb)
{
	return TCX_DROP;
}
