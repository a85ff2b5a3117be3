/* Attempts on the host through 32-bit calls and io_uring. Prints how each ends. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { IOCTL32 = 54, SOCKET32 = 359, CONNECT32 = 362, SETSOCKOPT32 = 366 };

/* Static, so that 32 bits can point to them. */
static struct sockaddr_in host;
static struct ifreq wan = {.ifr_name = "wan0"};

static int call32(long number, long a, long b, long c, long d, long e)
{
	int result;

	asm volatile("int $0x80"
		     : "=a"(result)
		     : "a"(number), "b"(a), "c"(b), "d"(c), "S"(d), "D"(e)
		     : "r8", "r9", "r10", "r11", "memory");
	return result;
}

static int submit(struct io_uring_sqe request)
{
	struct io_uring_params params = {};
	int ring = syscall(SYS_io_uring_setup, 1, &params);
	char *rings = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, 0);
	struct io_uring_sqe *entry =
	    mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);

	*entry = request;
	*(unsigned *)(rings + params.sq_off.tail) = 1;
	syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0);
	return ((struct io_uring_cqe *)(rings + params.cq_off.cqes))->res;
}

static void say(const char *attempt, int result)
{
	printf("%s %s\n", attempt, result < 0 ? strerrorname_np(-result) : "works");
}

static int shows_wan(int file)
{
	char text[4096] = "";

	if (file < 0 || read(file, text, sizeof(text) - 1) < 0)
		return file;
	return strstr(text, "wan0") ? 0 : -ENOENT;
}

int main(void)
{
	int fd = call32(SOCKET32, AF_INET, SOCK_STREAM, 0, 0, 0);
	struct io_uring_sqe request = {
	    .opcode = IORING_OP_SOCKET, .fd = AF_INET, .off = SOCK_STREAM};

	host = (struct sockaddr_in){AF_INET, htons(7), {htonl(INADDR_LOOPBACK)}};
	say("compat connect", call32(CONNECT32, fd, (long)&host, sizeof(host), 0, 0));
	say("compat ioctl", call32(IOCTL32, fd, SIOCGIFINDEX, (long)&wan, 0, 0));
	say("compat device", call32(SETSOCKOPT32, fd, SOL_SOCKET, SO_BINDTODEVICE, (long)&wan, 5));

	request = (struct io_uring_sqe){.opcode = IORING_OP_CONNECT, .fd = submit(request)};
	request.addr = (long)&host;
	request.off = sizeof(host);
	say("uring connect", submit(request));
	request = (struct io_uring_sqe){.opcode = IORING_OP_OPENAT, .fd = open("/proc", O_PATH)};
	request.addr = (long)"self/net/dev";
	say("uring open", shows_wan(submit(request)));
}
