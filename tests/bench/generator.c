/* Two hops in the lab's WAN that turn each frame into many, from sources that differ. */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/ip.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

/* Given when it is compiled: COPIES; PORT, the interface to flood; SOURCES, a power of two. */

/* Each entry leads to the second hop. */
struct {
	__uint(type, BPF_MAP_TYPE_DEVMAP);
	__type(key, __u32);
	__type(value, __u32);
	__uint(max_entries, COPIES);
} copies SEC(".maps");

static __u32 number;

SEC("xdp")
int multiply(struct xdp_md *frame)
{
	return bpf_redirect_map(&copies, 0, BPF_F_BROADCAST);
}

SEC("xdp")
int vary(struct xdp_md *frame)
{
	struct iphdr *ip = (void *)(long)frame->data + ETH_HLEN;
	__u32 sum = 0;

	if ((void *)(ip + 1) > (void *)(long)frame->data_end)
		return XDP_DROP;
	/* An odd step visits each source in 100.64.0.0/10 once before it repeats any. */
	ip->saddr = bpf_htonl(0x64400001 ^ (number++ * 0x9e3779b9 & (SOURCES - 1)));
	ip->check = 0;
	for (int word = 0; word < 10; word++)
		sum += ((__u16 *)ip)[word];
	sum = (sum & 0xffff) + (sum >> 16);
	ip->check = ~(sum + (sum >> 16));
	return bpf_redirect(PORT, 0);
}
