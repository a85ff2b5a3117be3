#include "vpnguard.h"

#include <errno.h>
#include <pthread.h>
#include <sys/socket.h>
#include <threading/thread.h>
#include <unistd.h>

/* The daemon starts charon with its sockets here, so no other process can reach them. */
#define REQUESTS STDIN_FILENO
#define EVENTS STDOUT_FILENO

static pthread_mutex_t one_request = PTHREAD_MUTEX_INITIALIZER;
/* Whoever holds this goes next. Listing a hub's SAs would otherwise keep the others waiting. */
static pthread_mutex_t next_request = PTHREAD_MUTEX_INITIALIZER;

static bool send_message(int fd, chunk_t body, const char *format, va_list args)
{
	char line[49152];
	int length = vsnprintf(line, sizeof(line), format, args);

	if (length < 0 || length >= sizeof(line))
		return FALSE;
	line[length++] = '\n';

	struct iovec parts[] = {{line, length}, {body.ptr, body.len}};
	struct msghdr message = {.msg_iov = parts, .msg_iovlen = countof(parts)};

	return sendmsg(fd, &message, MSG_NOSIGNAL) >= 0;
}

static size_t receive_message(int fd, char *buffer, size_t size)
{
	ssize_t length;

	do
		length = recv(fd, buffer, size - 1, 0);
	while (length < 0 && errno == EINTR);
	/* The SAs died with the daemon, and their keys must never be installed again. */
	if (length <= 0)
		_exit(1);
	buffer[length] = '\0';
	return length;
}

bool vpnguard_request(char answer[VPNGUARD_LINE], chunk_t body, const char *format, ...)
{
	char reply[VPNGUARD_LINE] = "the request could not be sent";
	bool cancelable = thread_cancelability(FALSE);
	va_list args;

	pthread_mutex_lock(&next_request);
	pthread_mutex_lock(&one_request);
	pthread_mutex_unlock(&next_request);
	va_start(args, format);
	if (send_message(REQUESTS, body, format, args))
		receive_message(REQUESTS, reply, sizeof(reply));
	va_end(args);
	pthread_mutex_unlock(&one_request);
	thread_cancelability(cancelable);

	if (!strpfx(reply, "ok")) {
		DBG1(DBG_KNL, "vpnguard: %s", reply);
		return FALSE;
	}
	if (answer)
		strcpy(answer, reply + strlen("ok"));
	return TRUE;
}

bool vpnguard_post(chunk_t body, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	bool sent = send_message(EVENTS, body, format, args);
	va_end(args);
	return sent;
}

chunk_t vpnguard_wait(char *buffer, size_t size)
{
	bool cancelable = thread_cancelability(TRUE);
	size_t length = receive_message(EVENTS, buffer, size);

	thread_cancelability(cancelable);

	char *end = memchr(buffer, '\n', length);

	if (!end)
		return chunk_empty;
	*end++ = '\0';
	return chunk_create(end, buffer + length - end);
}
