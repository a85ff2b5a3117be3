/* Prints what getifaddrs() says. It is built with glibc and with musl. */
#include <ifaddrs.h>
#include <netdb.h>
#include <stdio.h>

static void print(const struct sockaddr *address)
{
	char text[100] = "-";

	if (address)
		getnameinfo(address, sizeof(struct sockaddr_storage), text, sizeof(text), NULL, 0,
			    NI_NUMERICHOST);
	printf(" %s", text);
}

int main(void)
{
	enum { MULTICAST = 0x1000 };
	struct ifaddrs *all;

	if (getifaddrs(&all)) {
		perror("getifaddrs");
		return 1;
	}
	for (; all; all = all->ifa_next) {
		printf("%s %x", all->ifa_name, all->ifa_flags & ~MULTICAST);
		print(all->ifa_addr);
		print(all->ifa_netmask);
		print(all->ifa_broadaddr);
		puts("");
	}
}
