/* exchange [ADDRESS SECONDS]: a TCP server that echoes bytes, or a client that prints its round
 * trips a second. */
#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
	struct sockaddr_in name = {AF_INET, htons(7)};
	int fd = socket(AF_INET, SOCK_STREAM, 0), count = 0;
	char byte = 0;

	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
	if (argc < 3) {
		if (bind(fd, (void *)&name, sizeof(name)) || listen(fd, 1))
			err(1, "cannot listen");
		for (int client; (client = accept(fd, NULL, NULL)) >= 0; close(client))
			while (read(client, &byte, 1) == 1 && write(client, &byte, 1) == 1)
				;
		err(1, "cannot accept");
	}

	name.sin_addr.s_addr = inet_addr(argv[1]);
	if (connect(fd, (void *)&name, sizeof(name)))
		err(1, "cannot connect");

	double start = now();

	while (count % 16 || now() < start + atof(argv[2])) {
		if (write(fd, &byte, 1) != 1 || read(fd, &byte, 1) != 1)
			err(1, "the server has gone");
		count++;
	}
	printf("%.1f\n", count / (now() - start));
}
