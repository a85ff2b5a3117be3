/* Prints the nanoseconds that some calls take, each as the median of several batches. */
#include <arpa/inet.h>
#include <err.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define BATCH 20
#define BATCHES 15
#define must(call)                                                                                 \
	({                                                                                         \
		long result = (call);                                                              \
		if (result < 0)                                                                    \
			err(1, "%s", #call);                                                       \
		result;                                                                            \
	})

/* Every other container has this port too. */
static struct sockaddr_in any, loopback;
static int server;

static int bound(int type)
{
	int fd = must(socket(AF_INET, type, 0));

	must(bind(fd, (void *)&any, sizeof(any)));
	return fd;
}

static void binding(void)
{
	close(bound(SOCK_STREAM));
}

static void connection(void)
{
	int client = must(socket(AF_INET, SOCK_STREAM, 0));

	/* It ends with a reset, and leaves nothing behind. */
	must(setsockopt(client, SOL_SOCKET, SO_LINGER, &(struct linger){1}, sizeof(struct linger)));
	must(connect(client, (void *)&loopback, sizeof(loopback)));
	int accepted = must(accept(server, NULL, NULL));
	close(client);
	close(accepted);
}

static void datagram(void)
{
	char byte = 0;

	must(sendto(server, &byte, 1, 0, (void *)&loopback, sizeof(loopback)));
	must(recv(server, &byte, 1, 0));
}

static void interfaces(void)
{
	struct ifaddrs *all;

	must(getifaddrs(&all));
	freeifaddrs(all);
}

static int order(const void *one, const void *other)
{
	return *(long *)one - *(long *)other;
}

static void measure(const char *name, void (*call)(void))
{
	struct timespec start, end;
	long times[BATCHES];

	for (int batch = 0; batch < BATCHES; batch++) {
		clock_gettime(CLOCK_MONOTONIC, &start);
		for (int turn = 0; turn < BATCH; turn++)
			call();
		clock_gettime(CLOCK_MONOTONIC, &end);
		times[batch] =
		    (end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec;
		/* To stay within the limit on requests. */
		usleep(10000);
	}
	qsort(times, BATCHES, sizeof(*times), order);
	printf("%s %ld\n", name, times[BATCHES / 2] / BATCH);
}

int main(void)
{
	any = (struct sockaddr_in){AF_INET, htons(80)};
	loopback = (struct sockaddr_in){AF_INET, htons(80), {htonl(INADDR_LOOPBACK)}};
	measure("bind", binding);
	must(listen(server = bound(SOCK_STREAM), 1));
	measure("connection", connection);
	server = bound(SOCK_DGRAM);
	measure("datagram", datagram);
	measure("getifaddrs", interfaces);
}
