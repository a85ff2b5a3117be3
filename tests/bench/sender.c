/* sender ADDRESS FRAME_SIZE MILLISECONDS: sends UDP as fast as one core can, and prints how many in
 * what time.
 *
 * A veth hands each packet on within the call, so the rate holds the whole path's cost.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>

/* Each packet of a batch goes to a port of its own, so that no branch learns one flow. */
#define BATCH 256
#define FIRST_PORT 20000
/* Ethernet with its checksum, IP and UDP. */
#define HEADERS 46

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int count, char **arguments)
{
	static char payload[1472];
	static struct mmsghdr batch[BATCH];
	static struct sockaddr_in to[BATCH];
	int link = socket(AF_INET, SOCK_DGRAM, 0);
	long sent = 0;

	if (count != 4)
		return 2;
	struct iovec data = {payload, atoi(arguments[2]) - HEADERS};

	for (int at = 0; at < BATCH; at++) {
		to[at] = (struct sockaddr_in){
		    AF_INET, htons(FIRST_PORT + at * 97 % BATCH * 8), {inet_addr(arguments[1])}};
		batch[at].msg_hdr = (struct msghdr){&to[at], sizeof(to[at]), &data, 1};
	}
	double start = now(), end = start + atoi(arguments[3]) / 1e3;

	for (; now() < end; sent += BATCH)
		if (sendmmsg(link, batch, BATCH, 0) != BATCH)
			return 1;
	printf("%ld %f\n", sent, now() - start);
	return 0;
}
