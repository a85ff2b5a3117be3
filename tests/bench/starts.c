/* starts WAY TENANTS CONTAINERS [BEFORE AFTER]: prints the microseconds until all have their
 * network.
 *
 * Each container is a process that already has its cgroup and its mount namespace, as at the time
 * of an OCI hook. With the two commands, they stay until AFTER has run, and SIGUSR1 makes each
 * serve TCP and UDP on port 80.
 *
 * starts hook: is an OCI hook that gives the container a veth on a new bridge.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "veth.h"

#define CGROUP "/sys/fs/cgroup/bench"
#define VIEW "/sys/fs/bpf/vpnguard/containers/view/"
#define MAX 1000

static struct {
	long finished[MAX];
	int pids[MAX], done;
} * shared;
static int empty, tenants, count, gate[2], all_done[2], tenant_made[2], lifeline[2];
static const char *way;

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

static int is(const char *name)
{
	return !strcmp(way, name);
}

/* Until nobody holds its other end. */
static void await(int *pipe)
{
	must(read(pipe[0], &(char){0}, 1));
}

static void enter_namespace_of(int pid)
{
	char path[40];

	sprintf(path, "/proc/%d/ns/net", pid);
	must(setns(must(open(path, O_RDONLY)), CLONE_NEWNET));
}

/* As the OCI hook does. */
static void enrol(const char *request)
{
	struct sockaddr_un agent = {AF_UNIX, "/run/vpnguard/containers/control"};
	int stream = must(socket(AF_UNIX, SOCK_STREAM, 0));
	char answer[500] = "";

	must(connect(stream, (void *)&agent, sizeof(agent)));
	must(write(stream, request, strlen(request)));
	must(read(stream, answer, sizeof(answer) - 1));
	if (!strstr(answer, "\"Ok\""))
		errx(1, "%s", answer);
}

static void mount_views(void)
{
	static const char *const views[][2] = {{VIEW "net", "/proc/fs/nfsd"},
					       {VIEW "sysctl", "/proc/sys/net"},
					       {VIEW "class", "/sys/class/net"}};

	for (int at = 0; at < 3; at++)
		must(mount(views[at][0], views[at][1], NULL, MS_BIND, NULL));
}

static void set_up(int number, int host, const char *request)
{
	int tenant = number % tenants, is_first = number < tenants;

	if (is("nothing"))
		return;
	if (is("idle"))
		return enrol("{\"stop\":\"nobody\"}\n");
	if (is("ours") || is("request")) {
		must(setns(empty, CLONE_NEWNET));
		if (is("ours"))
			mount_views();
		return enrol(request);
	}
	if (is_first)
		add_bridge(host, tenant);
	if (is_first && !is("particle"))
		close(tenant_made[1]);
	if (!is_first)
		await(tenant_made);
	if (is("particle") && !is_first) {
		enter_namespace_of(shared->pids[tenant]);
		return add_addresses(open_netlink(), tenant, number);
	}
	must(unshare(CLONE_NEWNET));
	add_veth(host, tenant, number, getpid(), !is("veth"));
	configure(number);
	if (is("particle"))
		close(tenant_made[1]);
}

static void serve(int signal)
{
	struct sockaddr_in any = {AF_INET, htons(80)};

	for (int type = SOCK_STREAM; type <= SOCK_DGRAM; type++) {
		int server = must(socket(AF_INET, type, 0));

		must(bind(server, (void *)&any, sizeof(any)));
		listen(server, 1);
	}
}

static void container(int number)
{
	char path[80], request[500];
	struct stat top, own;
	int host = open_netlink();

	close(gate[1]);
	close(lifeline[1]);
	if (number >= tenants)
		close(tenant_made[1]);
	sprintf(path, CGROUP "/%d", getpid());
	must(mkdir(path, 0755));
	must(stat(CGROUP, &top) | stat(path, &own));
	must(write(must(open(strcat(path, "/cgroup.procs"), O_WRONLY)), "0", 1));
	must(unshare(CLONE_NEWNS));
	sprintf(
	    request,
	    "{\"start\":{\"tenant\":\"t%d\",\"name\":\"c%d\",\"above\":[%lu],\"run\":{\"id\":\"%"
	    "d\","
	    "\"pid\":%d,\"pid_started\":0,\"cgroup\":%lu,\"cgroup_path\":\"/bench/%d\",\"uts\":0,"
	    "\"hostname\":\"c\"}}}\n",
	    number % tenants, getpid(), top.st_ino, getpid(), getpid(), own.st_ino, getpid());
	shared->pids[number] = getpid();
	signal(SIGUSR1, serve);
	must(write(all_done[1], "", 1));

	await(gate);
	set_up(number, host, request);
	shared->finished[number] = now();
	if (__sync_add_and_fetch(&shared->done, 1) == count)
		must(write(all_done[1], "", 1));
	await(lifeline);
}

static int hook(void)
{
	int pid, host = open_netlink();
	char state[2000] = "";

	must(read(0, state, sizeof(state) - 1));
	pid = atoi(strchr(strstr(state, "\"pid\""), ':') + 1);
	add_bridge(host, pid % 10000);
	add_veth(host, pid % 10000, pid % 10000, pid, 0);
	enter_namespace_of(pid);
	configure(pid % 10000);
	return 0;
}

int main(int argc, char **argv)
{
	long start, end = 0;
	int status, failed = 0;

	way = argv[1];
	if (is("hook"))
		return hook();
	tenants = atoi(argv[2]);
	count = atoi(argv[3]);
	shared =
	    mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	must(pipe(gate) | pipe(all_done) | pipe(tenant_made) | pipe(lifeline));
	mkdir(CGROUP, 0755);
	empty = must(open("/run/netns/vpnguard", O_RDONLY));
	/* The bridges go when this namespace does. */
	if (!is("ours") && !is("request") && !is("idle"))
		must(unshare(CLONE_NEWNET));
	for (int number = 0; number < count; number++) {
		if (!must(fork())) {
			container(number);
			_exit(0);
		}
		await(all_done);
	}
	close(tenant_made[1]);
	close(all_done[1]);
	usleep(200000);
	if (argc > 4)
		failed |= system(argv[4]);

	start = now();
	close(gate[1]);
	await(all_done);
	for (int number = 0; number < count; number++)
		end = shared->finished[number] > end ? shared->finished[number] : end;
	printf("%ld\n", end - start);
	fflush(stdout);

	if (argc > 4)
		failed |= system(argv[5]);
	close(lifeline[1]);
	while (wait(&status) > 0)
		failed |= status;
	return failed || system("rmdir " CGROUP "/[0-9]*");
}
