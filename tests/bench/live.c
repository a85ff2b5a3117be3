/* live INTERFACE FRAME_IN_HEX COUNT RECEIVER_PID: sends one frame many times by a live-frame test
 * run, and prints the nanoseconds that it and the receiving thread each worked for a frame.
 */
#include <linux/bpf.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int bpf(int command, union bpf_attr attributes)
{
	int result = syscall(SYS_bpf, command, &attributes, sizeof(attributes));

	if (result < 0) {
		perror("bpf");
		exit(1);
	}
	return result;
}

static double worked(int pid)
{
	struct timespec time;
	clockid_t clock;

	if (clock_getcpuclockid(pid, &clock) || clock_gettime(clock, &time))
		exit(1);
	return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int count, char **arguments)
{
	static union bpf_attr load, test;
	static unsigned char frame[1514];
	size_t size = 0;

	if (count != 5)
		return 2;
	int frames = atoi(arguments[3]), receiver = atoi(arguments[4]);
	struct bpf_insn redirect[] = {
	    {BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_1, .imm = if_nametoindex(arguments[1])},
	    {BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_2},
	    {BPF_JMP | BPF_CALL, .imm = BPF_FUNC_redirect},
	    {BPF_JMP | BPF_EXIT},
	};

	while (size < sizeof(frame) && sscanf(arguments[2] + 2 * size, "%2hhx", frame + size) == 1)
		size++;
	load.prog_type = BPF_PROG_TYPE_XDP;
	load.insns = (unsigned long)redirect;
	load.insn_cnt = sizeof(redirect) / sizeof(*redirect);
	load.license = (unsigned long)"GPL";
	test.test.prog_fd = bpf(BPF_PROG_LOAD, load);
	test.test.data_in = (unsigned long)frame;
	test.test.data_size_in = size;
	test.test.repeat = frames;
	test.test.flags = BPF_F_TEST_XDP_LIVE_FRAMES;

	double ours = worked(0), theirs = worked(receiver);

	bpf(BPF_PROG_TEST_RUN, test);
	printf("%f %f\n", (worked(0) - ours) / frames, (worked(receiver) - theirs) / frames);
	return 0;
}
