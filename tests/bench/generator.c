/* Run with live frames, this floods one port of the lab's WAN with copies of an IPv4 frame. */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/ip.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

/* Given when it is compiled: PORT, the interface; GAP, in nanoseconds; SOURCES, a power of two. */

static __u64 due;
static __u32 number;

SEC("xdp")
int generate(struct xdp_md *frame)
{
	struct iphdr *ip = (void *)(long)frame->data + ETH_HLEN;
	__u32 sum = 0;

	if ((void *)(ip + 1) > (void *)(long)frame->data_end)
		return XDP_ABORTED;
	if (GAP) {
		__u64 now = bpf_ktime_get_ns();

		if (now < due)
			return XDP_DROP;
		/* It makes up for at most a millisecond that it was kept waiting. */
		due = (now > due + 1000000 ? now : due) + GAP;
	}
	/* An odd step visits each source in 100.64.0.0/10 once before it repeats any. */
	ip->saddr = bpf_htonl(0x64400001 ^ (number++ * 0x9e3779b9 & (SOURCES - 1)));
	ip->check = 0;
	for (int word = 0; word < 10; word++)
		sum += ((__u16 *)ip)[word];
	sum = (sum & 0xffff) + (sum >> 16);
	ip->check = ~(sum + (sum >> 16));
	return bpf_redirect(PORT, 0);
}
