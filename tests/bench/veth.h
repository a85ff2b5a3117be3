/* A container's namespace, veth and bridge, set up over netlink. */
#pragma once

#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>

#define must(call)                                                                                 \
	({                                                                                         \
		long result = (call);                                                              \
		if (result < 0)                                                                    \
			err(1, "%s", #call);                                                       \
		result;                                                                            \
	})

/* Links are made with these indexes, so that none has to be looked up. */
enum { BRIDGES = 10000, PORTS = 20000, ETH0S = 30000 };

static union {
	struct nlmsghdr header;
	char bytes[512];
} message;

static void *append(const void *data, int length)
{
	void *at = message.bytes + message.header.nlmsg_len;

	memcpy(at, data, length);
	message.header.nlmsg_len += NLMSG_ALIGN(length);
	return at;
}

static void begin(int type, int flags, const void *body, int length)
{
	message.header = (struct nlmsghdr){NLMSG_HDRLEN, type, NLM_F_REQUEST | NLM_F_ACK | flags};
	append(body, length);
}

static struct rtattr *put(int type, const void *data, int length)
{
	struct rtattr *attribute = append(&(struct rtattr){RTA_LENGTH(length), type}, 4);

	append(data, length);
	return attribute;
}

static void close_nest(struct rtattr *nest)
{
	nest->rta_len = message.bytes + message.header.nlmsg_len - (char *)nest;
}

static void finish(int netlink)
{
	must(write(netlink, &message, message.header.nlmsg_len));
	must(read(netlink, &message, sizeof(message)));
	errno = -((struct nlmsgerr *)NLMSG_DATA(&message.header))->error;
	if (errno)
		err(1, "netlink");
}

static int open_netlink(void)
{
	return must(socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE));
}

static void begin_link(int index, int flags)
{
	struct ifinfomsg up = {.ifi_index = index, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};

	begin(RTM_NEWLINK, flags, &up, sizeof(up));
}

static void add_bridge(int host, int tenant)
{
	begin_link(BRIDGES + tenant, NLM_F_CREATE);
	struct rtattr *info = put(IFLA_LINKINFO, "", 0);
	put(IFLA_INFO_KIND, "bridge", 7);
	close_nest(info);
	finish(host);
}

/* Its far end is made in the namespace of `pid`, or made here and then moved there. */
static void add_veth(int host, int tenant, int number, int pid, int moved)
{
	struct ifinfomsg far = {.ifi_index = ETH0S + number};

	begin_link(PORTS + number, NLM_F_CREATE);
	put(IFLA_MASTER, &(int){BRIDGES + tenant}, 4);
	struct rtattr *info = put(IFLA_LINKINFO, "", 0);
	put(IFLA_INFO_KIND, "veth", 5);
	struct rtattr *data = put(IFLA_INFO_DATA, "", 0);
	struct rtattr *peer = put(VETH_INFO_PEER, &far, sizeof(far));
	if (!moved)
		put(IFLA_NET_NS_PID, &pid, 4);
	close_nest(peer);
	close_nest(data);
	close_nest(info);
	finish(host);
	if (moved) {
		begin(RTM_NEWLINK, 0, &far, sizeof(far));
		put(IFLA_NET_NS_PID, &pid, 4);
		finish(host);
	}
}

/* Returns the length. */
static int host_address(int family, int host, unsigned char *address)
{
	char text[40];

	sprintf(text, family == AF_INET ? "10.88.%d.%d" : "fd88::%x:%x", host >> 8, host & 255);
	inet_pton(family, text, address);
	return family == AF_INET ? 4 : 16;
}

static const int families[] = {AF_INET, AF_INET6};

static void add_addresses(int inside, int link, int number)
{
	for (int at = 0; at < 2; at++) {
		struct ifaddrmsg body = {families[at], at ? 64 : 16, IFA_F_NODAD, 0, ETH0S + link};
		unsigned char address[16];

		begin(RTM_NEWADDR, NLM_F_CREATE, &body, sizeof(body));
		put(IFA_LOCAL, address, host_address(families[at], number + 2, address));
		finish(inside);
	}
}

/* From within the namespace. */
static void configure(int number)
{
	int inside = open_netlink();

	begin_link(1, 0);
	finish(inside);
	begin_link(ETH0S + number, 0);
	finish(inside);
	add_addresses(inside, number, number);
	for (int at = 0; at < 2; at++) {
		struct rtmsg body = {families[at], .rtm_table = RT_TABLE_MAIN,
				     .rtm_type = RTN_UNICAST};
		unsigned char address[16];

		begin(RTM_NEWROUTE, NLM_F_CREATE, &body, sizeof(body));
		put(RTA_GATEWAY, address, host_address(families[at], 1, address));
		finish(inside);
	}
}
