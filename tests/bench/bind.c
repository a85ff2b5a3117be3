/* bind none|empty|elsewhere|seccomp ROUNDS: prints the nanoseconds that one bind() takes, as the
 * median of that many batches. It must run as root, with cgroup2 on /sys/fs/cgroup.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define BATCH 200
/* From kernel/patches. */
#define CGROUP_SYSCALL 62
#define BIND_ENTRY 0x1004

#define must(call)                                                                                 \
	({                                                                                         \
		long result = (call);                                                              \
		if (result < 0)                                                                    \
			err(1, "%s", #call);                                                       \
		result;                                                                            \
	})

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e9 + time.tv_nsec;
}

/* Attaches a program that only passes to a new cgroup. */
static void attach(int join)
{
	struct bpf_insn pass[] = {{BPF_ALU64 | BPF_MOV, .imm = 1}, {BPF_JMP | BPF_EXIT}};
	union bpf_attr load = {}, link = {};

	load.prog_type = CGROUP_SYSCALL;
	load.insns = (long)pass;
	load.insn_cnt = 2;
	load.license = (long)"GPL";
	load.expected_attach_type = link.link_create.attach_type = BIND_ENTRY;
	mkdir("/sys/fs/cgroup/bench", 0700);
	link.link_create.target_fd = must(open("/sys/fs/cgroup/bench", O_DIRECTORY));
	link.link_create.prog_fd = must(syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load)));
	must(syscall(SYS_bpf, BPF_LINK_CREATE, &link, sizeof(link)));
	if (join)
		must(write(open("/sys/fs/cgroup/bench/cgroup.procs", O_WRONLY), "0", 1));
}

/* Another process is told of each bind(), and lets it go ahead without reading the address. */
static void supervise(void)
{
	struct sock_filter rules[] = {
	    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
	    BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_bind, 0, 1),
	    BPF_STMT(BPF_RET, SECCOMP_RET_USER_NOTIF),
	    BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
	};
	int notices =
	    must(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
			 &(struct sock_fprog){4, rules}));

	if (must(fork()))
		return;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	for (;;) {
		struct seccomp_notif notice = {};
		struct seccomp_notif_resp answer = {.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};

		must(ioctl(notices, SECCOMP_IOCTL_NOTIF_RECV, &notice));
		answer.id = notice.id;
		must(ioctl(notices, SECCOMP_IOCTL_NOTIF_SEND, &answer));
	}
}

/* As in the thesis, each call binds a new socket to the loopback address. */
static double batch(void)
{
	struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
	int sockets[BATCH];

	for (int at = 0; at < BATCH; at++)
		sockets[at] = must(socket(AF_INET, SOCK_STREAM, 0));
	double start = now();

	for (int at = 0; at < BATCH; at++) {
		address.sin_port = htons(20000 + at);
		must(bind(sockets[at], (void *)&address, sizeof(address)));
	}
	double taken = now() - start;

	for (int at = 0; at < BATCH; at++)
		close(sockets[at]);
	return taken / BATCH;
}

static int compare(const void *a, const void *b)
{
	return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

int main(int count, char **arguments)
{
	if (count != 3)
		return 2;
	int rounds = atoi(arguments[2]);
	double times[rounds];

	if (!strcmp(arguments[1], "seccomp"))
		supervise();
	else if (strcmp(arguments[1], "none"))
		attach(!strcmp(arguments[1], "empty"));
	for (int round = 0; round < rounds; round++)
		times[round] = batch();
	qsort(times, rounds, sizeof(*times), compare);
	printf("%f\n", times[rounds / 2]);
	return 0;
}
