/*
 * Preloaded, this moves openCryptoki's fixed files and its socket into the folder $RELOCATE,
 * and lets the present user's group stand for "pkcs11". So a test has a daemon of its own.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define REAL(name) ((int (*)())dlsym(RTLD_NEXT, #name))

static const char *moved(const char *path, char to[512]) {
	int fixed = !strncmp(path, "/var/", 5) || !strncmp(path, "/etc/", 5) || !strncmp(path, "/usr/sbin/", 10);
	if (!fixed || !(strstr(path, "opencryptoki") || strstr(path, "pkcsslotd"))) return path;
	snprintf(to, 512, "%s%s", getenv("RELOCATE"), path);
	return to;
}
#define MOVED moved(path, (char[512]){0})

int open(const char *path, int flags, mode_t mode) { return REAL(open)(MOVED, flags, mode); }
int stat(const char *path, struct stat *info) { return REAL(stat)(MOVED, info); }
int mkdir(const char *path, mode_t mode) { return REAL(mkdir)(MOVED, mode); }
int chmod(const char *path, mode_t mode) { return REAL(chmod)(MOVED, mode); }
int chown(const char *path, uid_t user, gid_t group) { return REAL(chown)(MOVED, user, group); }
int unlink(const char *path) { return REAL(unlink)(MOVED); }
int ftok(const char *path, int id) { return REAL(ftok)(MOVED, id); }
FILE *fopen(const char *path, const char *mode) { return ((FILE * (*)()) dlsym(RTLD_NEXT, "fopen"))(MOVED, mode); }

static int at(int (*call)(), int fd, const struct sockaddr_un *address, unsigned size) {
	if (address->sun_family != AF_UNIX || strcmp(address->sun_path, "/var/run/pkcsslotd.socket")) return call(fd, address, size);
	struct sockaddr_un own = {AF_UNIX};
	snprintf(own.sun_path, sizeof own.sun_path, "%s/var/run/pkcsslotd.socket", getenv("RELOCATE"));
	return call(fd, &own, sizeof own);
}
int relocated_bind(int, const void *, unsigned) __asm__("bind");
int relocated_connect(int, const void *, unsigned) __asm__("connect");
int relocated_bind(int fd, const void *address, unsigned size) { return at(REAL(bind), fd, address, size); }
int relocated_connect(int fd, const void *address, unsigned size) { return at(REAL(connect), fd, address, size); }

struct group *getgrnam(const char *name) { return getgrgid(getgid()); }
