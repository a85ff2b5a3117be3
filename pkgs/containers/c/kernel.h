/* SPDX-License-Identifier: GPL-2.0-only */
/* What these programs use of the kernel. No installed header has the hooks of kernel/patches. */
#pragma once

#include "common.h"
#include <linux/errno.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_endian.h>

enum { AF_UNSPEC, AF_UNIX, AF_INET, AF_INET6 = 10, AF_NETLINK = 16, AF_PACKET, AF_VSOCK = 40 };
enum { SOCK_STREAM = 1, SOCK_DGRAM, SOCK_RAW, SOCK_PACKET = 10 };
enum { NETLINK_ROUTE, NETLINK_USERSOCK = 2, NETLINK_SOCK_DIAG = 4 };
enum { CAP_NET_ADMIN = 12, CAP_NET_RAW };
enum { SOL_IP, SOL_SOCKET, SO_REUSEADDR };
enum { TCP_TIME_WAIT = 6, TCP_CLOSE, TCP_NEW_SYN_RECV = 12 };

enum call {
	CALL_SOCKET,
	CALL_SOCKETPAIR,
	CALL_BIND,
	CALL_LISTEN,
	CALL_CONNECT,
	CALL_ACCEPT,
	CALL_GETSOCKNAME,
	CALL_GETPEERNAME,
	CALL_SENDMSG,
	CALL_RECVMSG,
	CALL_IOCTL,
};
#define ENTRY(call) (2 * CALL_##call)
#define EXIT(call) (2 * CALL_##call + 1)

#define PASS 1
/* Ends the call, on entry. */
#define ANSWER(result) ({ ctx->ret = (result), 0; })

struct socket_call {
	__s32 ret, family, type, protocol;
	struct bpf_sock *sk, *peer_sk;
	__u32 zone, addrlen;
	void *addr;
	__u32 skip, netns;
};

/* Also the beginning of accept's context. Only sending and receiving have more than addr. */
struct address_call {
	__s32 ret;
	__u32 addrlen;
	struct bpf_sock *sk;
	void *addr;
	__u32 flags, size, wait, port;
};

struct ioctl_call {
	__s32 ret;
	__u32 cmd;
	struct bpf_sock *sk;
	void *data;
	__u32 len;
};

struct option_call {
	__s32 ret;
	__u32 len;
	struct bpf_sock *sk;
	void *data;
	__s32 level, name;
};

struct alias_call {
	__s32 ret, reserved;
	struct bpf_sock *sk;
	struct {
		__be32 local[4], remote[4];
		__be16 local_port, remote_port;
	} * ends;
};

struct uname_call {
	__s32 ret, reserved;
	struct {
		char system[65], node[65];
	} * names;
};

struct open_call {
	__s32 ret, dirfd;
	__u32 flags, mode;
	char *path;
};

/* The verifier allows no arithmetic on a context or a socket, which clang uses to merge two loads.
 */
#define FIELD(place)                                                                               \
	({                                                                                         \
		__u32 loaded = (place);                                                            \
		barrier_var(loaded);                                                               \
		loaded;                                                                            \
	})

/* The series puts a zone this far into both. */
#define ZONE_OFFSET 0x1000
#define SOCKET_ZONE(sk) (((volatile __u32 *)(sk))[ZONE_OFFSET / 4])
#define LOOKUP_ZONE(ctx) SOCKET_ZONE(ctx)
/* And after that, what to look up instead. */
#define LOOKUP_REMOTE(ctx) (&LOOKUP_ZONE(ctx) + 1)
#define LOOKUP_LOCAL(ctx) (&LOOKUP_ZONE(ctx) + 5)
#define LOOKUP_PORTS(ctx) (&LOOKUP_ZONE(ctx) + 9)

struct in6_pktinfo {
	struct in6_addr ipi6_addr;
	int ipi6_ifindex;
};

struct netlink_address {
	__u16 family, padding;
	__u32 port, groups;
};

/* Only the members that are read. The loader finds where each is in the running kernel. */
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct net {
	__u64 net_cookie;
	struct user_namespace *user_ns;
	struct {
		unsigned int inum;
	} ns;
};

struct bpf_prog_aux {
	char name[16];
};

struct bpf_prog {
	struct bpf_prog_aux *aux;
};

struct bpf_prog_array_item {
	struct bpf_prog *prog;
};

struct bpf_prog_array {
	struct bpf_prog_array_item items[1];
};

struct cgroup_bpf {
	struct bpf_prog_array *effective[1];
};

struct cgroup {
	struct cgroup_bpf bpf;
	struct kernfs_node *kn;
	int level;
	struct cgroup *ancestors[1];
};

struct css_set {
	struct cgroup *dfl_cgrp;
};

struct sock_common {
	__be32 skc_daddr, skc_rcv_saddr;
	__be16 skc_dport;
	__u16 skc_num, skc_family;
	unsigned char skc_state;
	struct {
		struct net *net;
	} skc_net;
	struct {
		__be32 words[4];
	} skc_v6_daddr, skc_v6_rcv_saddr;
	struct sock *skc_listener;
};

struct sock {
	struct sock_common __sk_common;
	struct {
		struct {
			int counter;
		} rmem_alloc;
	} sk_backlog;
	struct {
		struct cgroup *cgroup;
	} sk_cgrp_data;
	struct socket *sk_socket;
	__u32 sk_zone, sk_ack_backlog;
	__u16 sk_type, sk_protocol;
	__u8 sk_kern_sock : 1;
};

struct tcp_sock {
	__u32 write_seq, snd_una, rcv_nxt, copied_seq;
};

struct tcp_timewait_sock {
	int tw_ts_recent_stamp;
};

struct inet_timewait_sock {
	__u32 tw_zone;
	unsigned char tw_substate;
};

struct unix_address {
	int len;
	struct {
		char sun_path[108];
	} name[1];
};

struct unix_sock {
	struct unix_address *addr;
	struct sock *peer;
};

struct super_block {
	unsigned long s_magic;
	void *s_fs_info;
};

struct inode {
	struct super_block *i_sb;
	unsigned long i_ino;
	void *i_private;
};

struct file {
	struct inode *f_inode;
	void *private_data;
};

struct socket {
	int state;
	struct file *file;
	struct sock *sk;
};

struct kernfs_node {
	struct kernfs_node *parent;
	const void *ns;
	void *priv;
	__u64 id;
	unsigned short flags;
};

struct kernfs_super_info {
	const void *ns;
};

struct uts_namespace {
	struct {
		unsigned int inum;
	} ns;
};

struct nsproxy {
	struct uts_namespace *uts_ns;
	struct net *net_ns;
};

struct user_namespace {
	int level;
};

struct cred {
	struct {
		__u64 val;
	} cap_effective;
	struct user_namespace *user_ns;
};

struct upid {
	int nr;
};

struct pid {
	unsigned int level;
	struct upid numbers[1];
};

struct task_struct {
	struct task_struct *group_leader;
	struct pid *thread_pid;
	const struct cred *cred;
	struct nsproxy *nsproxy;
	struct css_set *cgroups;
};

struct net_device {
	int ifindex;
};

struct rtable {
	__u16 rt_type;
};

struct sk_buff {
	unsigned long _skb_refdst, _nfct;
	unsigned int len;
	__u16 transport_header, network_header;
	unsigned char *head;
};

struct iphdr {
	__u8 protocol;
	__be32 saddr, daddr;
};

struct ipv6hdr {
	__u8 nexthdr;
	struct in6_addr saddr, daddr;
};

struct tcphdr {
	__be16 source, dest;
	__u16 syn : 1, ack : 1;
};

struct nf_conntrack_tuple {
	struct {
		struct {
			__be32 all[4];
		} u3;
		struct {
			__be16 all;
		} u;
	} src;
	struct {
		struct {
			__be32 all[4];
		} u3;
		struct {
			__be16 all;
		} u;
		__u8 protonum;
	} dst;
};

struct nf_conntrack_tuple_hash {
	struct nf_conntrack_tuple tuple;
};

struct nf_conn {
	struct nf_conntrack_tuple_hash tuplehash[2];
	unsigned long status;
};

struct nf_hook_state {
	__u8 pf;
	struct net_device *in, *out;
	struct sock *sk;
};

#pragma clang attribute pop

enum cgroup_bpf_attach_type { CGROUP_SYSCALL_START };

extern void *bpf_rdonly_cast(const void *address, __u32 type) __ksym;
extern int bpf_dynptr_from_skb(struct __sk_buff *skb, __u64 flags, struct bpf_dynptr *data) __ksym;

static __always_inline struct task_struct *task(void)
{
	return bpf_get_current_task_btf();
}

/* Element `index` of an array whose elements may have another size in the running kernel. */
#define ELEMENT(array, type, index) ((type *)((void *)(array) + (index)*bpf_core_type_size(type)))
