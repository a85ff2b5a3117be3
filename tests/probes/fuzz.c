/* fuzz SEED CALLS: makes random hooked calls from two threads, and prints how many succeeded.
 *
 * It fails if a call returns a real address. Its destinations are all in the lab.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/un.h>
#include <sys/utsname.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define ONE_OF(...) ((const int[]){__VA_ARGS__})[below(COUNT(((int[]){__VA_ARGS__})))]
/* The sockets are the descriptors from here on, so one thread can replace another's in mid-call. */
#define FIRST 100
#define SOCKETS 24

static const char *const hosts[] = {
    "0.0.0.0",	 "127.0.0.1", "127.0.1.7",	 "127.9.9.9",	  "10.88.0.1",
    "10.88.0.2", "10.88.0.3", "10.88.0.11",	 "10.88.0.21",	  "10.88.0.30",
    "192.0.2.1", "192.0.2.2", "192.0.2.254",	 "192.0.2.255",	  "224.0.0.1",
    "240.0.0.0", "240.0.0.4", "169.254.169.254", "127.128.8.1",	  "::",
    "::1",	 "fd88::1",   "fd88::2",	 "fd88::b",	  "fd88::15",
    "fd88::1e",	 "fe80::1",   "ff02::1",	 "2001:db8::254", "fd76:706e:6775::f000:4"};
static const char *const paths[] = {
    "/proc/net/tcp", "/proc/net/udp6",	     "/proc/self/net/unix",    "/proc/1/net/dev",
    "/proc/net/",    "/proc/net/../net/arp", "/sys/class/net/eth0/mtu"};
static __thread unsigned state;
static long calls, successes;

static unsigned below(unsigned limit)
{
	return rand_r(&state) % limit;
}

/* Mostly small numbers, which more options take. */
static void *scramble(void *data, size_t size)
{
	for (size_t at = 0; at < size; at++)
		((char *)data)[at] = below(16) == 0 ? below(256) : at % 4 ? 0 : below(3);
	return data;
}

static int option_of(int fd, int name)
{
	int value = 0;

	getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){sizeof(value)});
	return value;
}

static socklen_t make_address(int fd, struct sockaddr_storage *name)
{
	int family = below(16) ? option_of(fd, SO_DOMAIN) : ONE_OF(0, AF_INET, AF_INET6);
	int port = htons(ONE_OF(0, 7, 7, 53, 80, 81, 753, 8473, 13016));
	struct sockaddr_in6 *v6 = (void *)name;
	struct sockaddr_in *v4 = (void *)name;
	socklen_t length = sizeof(*v6);

	*name = (struct sockaddr_storage){family};
	if (family == AF_UNIX) {
		((struct sockaddr_un *)name)->sun_path[1] = below(4);
	} else if (family == AF_NETLINK) {
		((struct sockaddr_nl *)name)->nl_pid = ONE_OF(0, 0, 0, 1, (1 << 30) - 1, 1 << 30);
	} else if (family == AF_INET6) {
		const char *host = hosts[below(COUNT(hosts))];

		v6->sin6_port = port;
		if (inet_pton(AF_INET, host, v6->sin6_addr.s6_addr32 + 3))
			v6->sin6_addr.s6_addr32[2] = htonl(0xffff);
		inet_pton(AF_INET6, host, &v6->sin6_addr);
	} else {
		v4->sin_port = port;
		inet_pton(AF_INET, hosts[below(COUNT(hosts))], &v4->sin_addr);
	}
	return below(16) ? length : below(sizeof(*name) + 2);
}

/* The lab's pool, the loopback addresses behind it, and the nodes' addresses within WireGuard. */
static long judged(const char *call, long result, const struct sockaddr_storage *name)
{
	const struct in6_addr *v6 = &((struct sockaddr_in6 *)name)->sin6_addr;
	unsigned last = 0;

	if (result >= 0 && name->ss_family == AF_INET)
		last = ntohl(((struct sockaddr_in *)name)->sin_addr.s_addr);
	if (result >= 0 && name->ss_family == AF_INET6 &&
	    (IN6_IS_ADDR_V4MAPPED(v6) || v6->s6_addr32[0] == htonl(0xfd76706e)))
		last = ntohl(v6->s6_addr32[3]);
	if (last >> 24 == 240 || last >> 23 == 0xff)
		errx(1, "%s returned the real address %#x", call, last);
	return result;
}

static long keep(int made, int fd)
{
	if (made >= 0) {
		dup2(made, fd);
		close(made);
	}
	return made;
}

static long make_socket(int fd)
{
	int family = ONE_OF(AF_INET, AF_INET, AF_INET6, AF_INET6, AF_UNIX, AF_NETLINK), pair[2];
	int type = ONE_OF(SOCK_STREAM, SOCK_DGRAM) | (below(8) ? SOCK_NONBLOCK : 0);

	if (!below(16))
		return keep(socket(below(46), below(11), below(270)), fd);
	if (!below(16) && !socketpair(family, type, 0, pair))
		return keep(pair[0], FIRST + below(SOCKETS)), keep(pair[1], fd);
	return keep(socket(family, type, below(8) ? 0 : ONE_OF(1, 4, 58)), fd);
}

static long send_message(int fd, char *data)
{
	struct sockaddr_storage name;
	struct iovec part = {data, ONE_OF(0, 8, 32, 200, 3000, 9000)};
	union {
		struct cmsghdr head;
		char all[CMSG_SPACE(40)];
	} control;
	struct msghdr message = {&name, make_address(fd, &name), &part, 1};

	if (!below(3))
		message.msg_name = NULL;
	if (!below(3)) {
		size_t size = ONE_OF(4, 12, 20, 40);

		scramble(&control, sizeof(control));
		control.head = (struct cmsghdr){CMSG_LEN(size), ONE_OF(0, 1, 17, 41),
						ONE_OF(1, 2, 7, 8, 36, 37, 50, 52, 57, 67, 103)};
		message.msg_control = &control, message.msg_controllen = CMSG_SPACE(size);
	}
	/* A ping, or a request for a list. */
	if (below(2))
		memcpy(data, (char[8]){ONE_OF(8, 128)}, 8);
	else
		*(struct nlmsghdr *)data = (struct nlmsghdr){32, 18 + 4 * below(5), 0x301};

	int flags = ONE_OF(0, 0, MSG_MORE, MSG_FASTOPEN, MSG_DONTROUTE, MSG_DONTWAIT, MSG_OOB);

	if (below(8))
		return sendmsg(fd, &message, flags);
	return sendmmsg(fd, (struct mmsghdr[]){{message}, {message}}, 2, flags);
}

static long call(void)
{
	int fd = FIRST + below(SOCKETS), level = ONE_OF(0, 0, 1, 1, 6, 17, 41, 41, 270);
	struct sockaddr_storage name = {};
	socklen_t length = sizeof(name);
	static __thread char data[9000] __attribute__((aligned(8)));

	scramble(data, 200);
	switch (below(16)) {
	case 0:
	case 1:
		return make_socket(fd);
	case 2:
		length = make_address(fd, &name);
		return bind(fd, (void *)&name, length);
	case 3:
		return below(4) ? listen(fd, below(4)) : shutdown(fd, below(3));
	case 4:
	case 5:
		length = make_address(fd, &name);
		return connect(fd, (void *)&name, length);
	case 6:
		return judged("accept",
			      keep(accept4(fd, (void *)&name, &length, SOCK_NONBLOCK),
				   FIRST + below(SOCKETS)),
			      &name);
	case 7:
		return below(2)
			   ? judged("getsockname", getsockname(fd, (void *)&name, &length), &name)
			   : judged("getpeername", getpeername(fd, (void *)&name, &length), &name);
	case 8:
	case 9:
	case 10:
		return send_message(fd, data);
	case 11: {
		struct msghdr message = {&name, length,	     &(struct iovec){data, below(300)},
					 1,	data + 1000, below(300)};

		return judged("recvmsg",
			      recvmsg(fd, &message, ONE_OF(0, 0, MSG_PEEK, MSG_ERRQUEUE)), &name);
	}
	case 12: {
		int option = below(106);

		/* Its end would wait for that long. */
		if (level == SOL_SOCKET && option == SO_LINGER)
			return -1;
		return setsockopt(fd, level, option, data, below(4) ? 4 : below(200));
	}
	case 13:
		return getsockopt(fd, level, below(106), data, &(socklen_t){below(200)});
	case 14:
		strcpy(data, below(2) ? "eth0" : below(2) ? "lo" : "wan0");
		return ioctl(fd, ONE_OF(0x8900, 0x8900, 0x8b00) + below(0x80), data);
	default:
		if (below(8))
			return uname((void *)data);
		fd = open(paths[below(COUNT(paths))], O_RDONLY);
		return fd < 0 ? fd : (read(fd, data, sizeof(data)) < 0) | close(fd);
	}
}

static void interrupt(int signal)
{
}

static void *run(void *seed)
{
	state = (long)seed;
	while (__sync_fetch_and_sub(&calls, 1) > 0)
		__sync_fetch_and_add(&successes, call() >= 0);
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t threads[2];

	calls = atol(argv[2]);
	signal(SIGPIPE, SIG_IGN);
	/* Without SA_RESTART, it ends whichever call has blocked. */
	sigaction(SIGALRM, &(struct sigaction){.sa_handler = interrupt}, NULL);
	for (long at = 0; at < 2; at++)
		pthread_create(&threads[at], NULL, run, (void *)(2 * atol(argv[1]) + at));
	for (int at = 0; at < 2; at++)
		while (pthread_tryjoin_np(threads[at], NULL)) {
			usleep(20000);
			for (int other = at; other < 2; other++)
				pthread_kill(threads[other], SIGALRM);
		}
	printf("%ld\n", successes);
	return 0;
}
