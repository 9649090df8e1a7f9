#include "helper.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define PROTOCOL "1"
#define CONTROL_FD 3 /* in the helper */
#define MAX_ANSWER (16 << 20)
#define STOP_PATIENCE_MS 30000

/* A program may close our descriptors, as daemons do, and use their numbers for its own. */
struct socket {
	int fd;
	ino_t inode;
};

/* A line carries one call at a time, so that a signature which waits holds up no other. */
struct line {
	struct line *next;
	struct socket socket;
	bool busy;
	unsigned long generation; /* of the helper at its other end */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the next five */
static struct line *lines;
static struct socket control = {-1, 0}; /* takes new lines to the helper, which ends when this closes */
static pid_t helper;
static unsigned long generation, first_wanted;

/* These are set at loading: a program may change its folder and its title later. */
static char helper_path[PATH_MAX + 16], program[NAME_MAX + 1], folder[PATH_MAX];

CK_RV complain(CK_RV rv, const char *cause, const char *hint) {
	struct pollfd broken = {.fd = STDERR_FILENO}; /* a write would then raise SIGPIPE */
	if (poll(&broken, 1, 0) == 0) dprintf(STDERR_FILENO, "sealhost: %s\nhint: %s\n", cause, hint);
	return rv;
}

static struct socket socket_at(int fd) {
	struct stat status;
	return (struct socket){fd, fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0};
}

static bool is_ours(struct socket s) { return s.fd >= 0 && socket_at(s.fd).inode == s.inode; }

static void release(struct socket s) {
	if (is_ours(s)) close(s.fd);
}

/* make_pair keeps clear of the standard streams, which the program may have closed. */
static int make_pair(int pair[2]) {
	int low[2], error = 0;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, low) != 0) return errno;
	for (int i = 0; i < 2; i++) {
		if ((pair[i] = fcntl(low[i], F_DUPFD_CLOEXEC, CONTROL_FD + 1)) < 0) error = errno;
		close(low[i]);
	}
	for (int i = 0; i < 2 && error; i++) {
		if (pair[i] >= 0) close(pair[i]);
	}
	return error;
}

/* start returns 0 or an errno. The helper gets none of the program's signal settings. */
static int start(void) {
	int pair[2], error = make_pair(pair);
	if (error) return error;
	posix_spawn_file_actions_t files;
	posix_spawnattr_t attributes;
	sigset_t none, all;
	sigemptyset(&none);
	sigfillset(&all);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setsigdefault(&attributes, &all);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
	posix_spawn_file_actions_init(&files);
	error = posix_spawn_file_actions_adddup2(&files, pair[1], CONTROL_FD);
	for (int fd = STDIN_FILENO; fd <= STDOUT_FILENO && !error; fd++) {
		error = posix_spawn_file_actions_addopen(&files, fd, "/dev/null", O_RDWR, 0);
	}
	char *arguments[] = {helper_path, "pkcs11-helper", "--", PROTOCOL, program, folder, NULL};
	if (!error) error = posix_spawn(&helper, helper_path, &files, &attributes, arguments, environ);
	posix_spawn_file_actions_destroy(&files);
	posix_spawnattr_destroy(&attributes);
	close(pair[1]);
	if (error) close(pair[0]);
	else control = socket_at(pair[0]);
	return error;
}

/* forget drops the helper's idle lines, and whoever holds a busy one drops that later. */
static void forget(void) {
	release(control);
	control.fd = -1;
	generation++;
	for (struct line **at = &lines; *at;) {
		struct line *line = *at;
		if (line->busy) {
			at = &line->next;
			continue;
		}
		*at = line->next;
		release(line->socket);
		free(line);
	}
}

static void stop(void) {
	if (control.fd < 0) return;
	if (is_ours(control)) { /* it first ends its plugins, and lets the mirror catch up */
		shutdown(control.fd, SHUT_WR);
		struct pollfd ended = {.fd = control.fd, .events = POLLIN};
		for (int waited = 0; waited < STOP_PATIENCE_MS && poll(&ended, 1, 100) <= 0;) waited += 100;
	}
	/* The program may have reaped it, and its ID be another child's by now. So never block. */
	for (int i = 0; i < 5000 && waitpid(helper, NULL, WNOHANG) == 0; i++) usleep(200);
	forget();
}

void helper_stop(void) {
	pthread_mutex_lock(&lock);
	stop();
	first_wanted = generation;
	pthread_mutex_unlock(&lock);
}

/* open_line returns 0 or an errno. If the helper is dead, that shows when the line is used. */
static int open_line(struct line **opened) {
	int pair[2], error = control.fd < 0 ? start() : 0;
	if (error || (error = make_pair(pair))) return error;
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(sizeof(int))];
	} rights = {.space = {0}};
	rights.header.cmsg_level = SOL_SOCKET;
	rights.header.cmsg_type = SCM_RIGHTS;
	rights.header.cmsg_len = CMSG_LEN(sizeof(int));
	memcpy(CMSG_DATA(&rights.header), &pair[1], sizeof(int));
	struct iovec byte = {"", 1};
	struct msghdr message = {.msg_iov = &byte, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights};
	while (sendmsg(control.fd, &message, MSG_NOSIGNAL) < 0 && errno == EINTR) continue;
	close(pair[1]);
	if (!(*opened = malloc(sizeof **opened))) {
		close(pair[0]);
		return ENOMEM;
	}
	**opened = (struct line){.next = lines, .socket = socket_at(pair[0]), .generation = generation};
	lines = *opened;
	return 0;
}

static int take_line(struct line **line) {
	pthread_mutex_lock(&lock);
	for (*line = lines; *line && (*line)->busy;) *line = (*line)->next;
	if (!is_ours(*line ? (*line)->socket : control)) {
		stop();
		*line = NULL;
	}
	int error = *line ? 0 : open_line(line);
	if (!error) (*line)->busy = true;
	pthread_mutex_unlock(&lock);
	return error;
}

/* give_back returns false if helper_stop was called while the line was out. */
static bool give_back(struct line *line, bool broken) {
	pthread_mutex_lock(&lock);
	bool wanted = line->generation >= first_wanted;
	if (broken && line->generation == generation) stop();
	line->busy = false;
	if (line->generation != generation) {
		struct line **at = &lines;
		while (*at != line) at = &(*at)->next;
		*at = line->next;
		release(line->socket);
		free(line);
	}
	pthread_mutex_unlock(&lock);
	return wanted;
}

static bool send_all(int fd, struct iovec *parts, size_t count) {
	while (count > 0) {
		struct msghdr message = {.msg_iov = parts, .msg_iovlen = count};
		ssize_t sent = sendmsg(fd, &message, MSG_NOSIGNAL);
		if (sent < 0 && errno == EINTR) continue;
		if (sent < 0) return false;
		for (; count > 0 && (size_t)sent >= parts->iov_len; parts++, count--) sent -= (ssize_t)parts->iov_len;
		if (count > 0) *parts = (struct iovec){(char *)parts->iov_base + sent, parts->iov_len - (size_t)sent};
	}
	return true;
}

static bool receive_all(int fd, void *into, size_t length) {
	for (size_t done = 0; done < length;) {
		ssize_t got = recv(fd, (char *)into + done, length - done, 0);
		if (got > 0) done += (size_t)got;
		else if (got == 0 || errno != EINTR) return false;
	}
	return true;
}

/* exchange returns false if the line is of no more use. */
static bool exchange(int fd, const struct request *r, CK_RV *rv, struct answer *answer) {
	size_t name = strlen(r->token.name);
	uint64_t asked[] = {r->operation, r->object, r->type, name, r->parameter.length, r->state.length, r->data.length};
	struct iovec parts[] = {
		{asked, sizeof asked},
		{(char *)r->token.name, name},
		{r->parameter.data, r->parameter.length},
		{r->state.data, r->state.length},
		{r->data.data, r->data.length},
	};
	struct {
		uint64_t rv, number, length;
	} said;
	if (!send_all(fd, parts, sizeof parts / sizeof *parts) || !receive_all(fd, &said, sizeof said)) return false;
	*rv = (CK_RV)said.rv;
	if (*rv != CKR_OK) return true;
	unsigned char *data = said.length <= MAX_ANSWER ? calloc((size_t)said.length + 1, 1) : NULL;
	if (!data || !receive_all(fd, data, (size_t)said.length)) {
		free(data);
		return false;
	}
	*answer = (struct answer){(CK_ULONG)said.number, {data, (size_t)said.length}};
	return true;
}

CK_RV helper_ask(const struct request *request, struct answer *answer) {
	if (getauxval(AT_SECURE)) { /* whoever sets the variables would choose the programs that run */
		return complain(CKR_FUNCTION_FAILED, "this program has more rights than its user", "run it without setuid");
	}
	for (int tries = 0; tries < 2; tries++) {
		struct line *line;
		int error = take_line(&line);
		if (error) {
			char cause[sizeof helper_path + 128];
			snprintf(cause, sizeof cause, "cannot start or reach %s: %s", helper_path, strerror(error));
			return complain(CKR_FUNCTION_FAILED, cause, "libsealhost.so needs sealhost, or a link to it, in its folder");
		}
		CK_RV rv = CKR_FUNCTION_FAILED;
		bool answered = exchange(line->socket.fd, request, &rv, answer);
		bool wanted = give_back(line, !answered);
		if (answered) return rv;
		if (!wanted) return CKR_CRYPTOKI_NOT_INITIALIZED;
	}
	return complain(CKR_FUNCTION_FAILED, "the module's helper ended twice without an answer", "sealhost doctor");
}

static void before_fork(void) { pthread_mutex_lock(&lock); }
static void in_parent(void) { pthread_mutex_unlock(&lock); }

/* The child has none of the threads whose lines are busy, and leaves the helper to its parent. */
static void in_child(void) {
	for (struct line *line = lines; line; line = line->next) line->busy = false;
	forget();
	pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void load(void) {
	Dl_info library;
	if (dladdr(&lock, &library) && realpath(library.dli_fname, helper_path)) {
		strcpy(strrchr(helper_path, '/'), "/sealhost");
	}
	/* Not argv[0], over which some programs write their arguments. */
	const char *started = (const char *)getauxval(AT_EXECFN);
	snprintf(program, sizeof program, "%s", started ? basename(started) : "");
	if (!getcwd(folder, sizeof folder)) folder[0] = 0;
	pthread_atfork(before_fork, in_parent, in_child);
}
