/*
 * Usage: drive MODULE SCENARIO [ARGUMENT...]
 * Uses a PKCS#11 module as programs do, and exits 1 at the first thing that is wrong.
 */
#include <dirent.h>
#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "platform.h"

#define MUST(truth) ((truth) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #truth), _exit(1)))
#define GIVES(rv, call) MUST(p->call == (rv))
#define OK(call) GIVES(CKR_OK, call)

static void *library;
static CK_FUNCTION_LIST *p;
static CK_SLOT_ID slot;
static CK_SESSION_HANDLE session;
static CK_OBJECT_HANDLE key;
static CK_MECHANISM ecdsa = {CKM_ECDSA_SHA256, NULL, 0};

static CK_SESSION_HANDLE open_session(void) {
	CK_SESSION_HANDLE s;
	OK(C_OpenSession(slot, CKF_SERIAL_SESSION, NULL, NULL, &s));
	return s;
}

static CK_ULONG find(CK_ATTRIBUTE *template, CK_ULONG count, CK_OBJECT_HANDLE found[16]) {
	CK_ULONG all = 0, got;
	OK(C_FindObjectsInit(session, template, count));
	do OK(C_FindObjects(session, found + all, 1, &got));
	while (got && ++all < 16);
	OK(C_FindObjectsFinal(session));
	return all;
}

static void start(void) {
	CK_ULONG one = 1;
	CK_OBJECT_HANDLE found[16];
	OK(C_Initialize(NULL));
	OK(C_GetSlotList(CK_TRUE, &slot, &one));
	session = open_session();
	OK(C_Login(session, CKU_USER, (CK_UTF8CHAR *)"SECRET", 6));
	MUST(find(&(CK_ATTRIBUTE){CKA_CLASS, &(CK_OBJECT_CLASS){CKO_PRIVATE_KEY}, sizeof(CK_OBJECT_CLASS)}, 1, found) == 1);
	key = found[0];
}

static CK_RV try_sign(CK_SESSION_HANDLE s) {
	CK_BYTE signature[64];
	CK_ULONG size = sizeof signature;
	CK_RV rv = p->C_SignInit(s, &ecdsa, key);
	return rv == CKR_OK ? p->C_Sign(s, (CK_BYTE *)"text", 4, signature, &size) : rv;
}

static int descriptors(void) {
	int count = 0;
	DIR *dir = opendir("/proc/self/fd");
	while (readdir(dir)) count++;
	closedir(dir);
	return count;
}

static pid_t child(void) {
	char path[64];
	int pid = 0;
	snprintf(path, sizeof path, "/proc/self/task/%d/children", getpid());
	FILE *f = fopen(path, "r");
	if (fscanf(f, "%d", &pid) != 1) pid = 0;
	fclose(f);
	return pid;
}

/* sign MECHANISM PART [PARAMETER...] signs standard input, in parts of that size or with 0 in one. */
static void sign(char **arguments) {
	static CK_BYTE data[65 << 20];
	CK_BYTE signature[1024];
	CK_ULONG parameter[3] = {0}, length = fread(data, 1, sizeof data, stdin), part = strtoul(arguments[1], NULL, 0), size;
	CK_MECHANISM mechanism = {strtoul(arguments[0], NULL, 0), parameter, 0};
	for (int i = 0; arguments[2 + i]; i++, mechanism.ulParameterLen += sizeof *parameter) {
		parameter[i] = strtoul(arguments[2 + i], NULL, 0);
	}
	CK_RV rv = p->C_SignInit(session, &mechanism, key);
	for (CK_ULONG at = 0; rv == CKR_OK && part && at < length; at += part) {
		rv = p->C_SignUpdate(session, data + at, length - at < part ? length - at : part);
	}
#define FINISH(into) (part ? p->C_SignFinal(session, into, &size) : p->C_Sign(session, data, length, into, &size))
	if (rv == CKR_OK) {
		MUST(FINISH(NULL) == CKR_OK);
		size--;
		MUST(FINISH(signature) == CKR_BUFFER_TOO_SMALL);
		rv = FINISH(signature);
	}
	if (rv != CKR_OK) fprintf(stderr, "rv %#lx\n", rv), _exit(1);
	GIVES(CKR_OPERATION_NOT_INITIALIZED, C_SignFinal(session, signature, &size));
	fwrite(signature, 1, size, stdout);
}

/* list prints each token, and the class, the label and the ID's first byte of its objects. */
static void list(void) {
	CK_SLOT_ID slots[16];
	CK_ULONG count = 16;
	OK(C_Initialize(NULL));
	OK(C_GetSlotList(CK_TRUE, slots, &count));
	for (CK_ULONG i = 0; i < count; i++) {
		CK_TOKEN_INFO info;
		CK_OBJECT_HANDLE found[16];
		OK(C_GetTokenInfo(slot = slots[i], &info));
		printf("%.32s|", info.label);
		session = open_session();
		for (CK_ULONG n = 0, all = find(NULL, 0, found); n < all; n++) {
			CK_OBJECT_CLASS class;
			CK_BYTE label[256] = {0}, id[32];
			CK_ATTRIBUTE template[] = {{CKA_CLASS, &class, sizeof class}, {CKA_LABEL, label, 255}, {CKA_ID, id, sizeof id}};
			OK(C_GetAttributeValue(session, found[n], template, 3));
			printf("%lu %s %02x%02x|", class, label, id[0], id[1]);
		}
		puts("");
	}
}

static void misuse(void) {
	CK_ULONG count = 0, size = 64;
	CK_BYTE small[1], signature[64];
	CK_OBJECT_CLASS class = 0;
	CK_MECHANISM_TYPE type;
	CK_MECHANISM_INFO mechanism;
	CK_SESSION_INFO info;
	GIVES(CKR_CRYPTOKI_ALREADY_INITIALIZED, C_Initialize(NULL));
	GIVES(CKR_BUFFER_TOO_SMALL, C_GetSlotList(CK_TRUE, &slot, &count));
	GIVES(CKR_ARGUMENTS_BAD, C_GetSlotList(CK_TRUE, NULL, NULL));
	GIVES(CKR_SLOT_ID_INVALID, C_GetTokenInfo(99, &(CK_TOKEN_INFO){0}));
	GIVES(CKR_BUFFER_TOO_SMALL, C_GetMechanismList(slot, &type, &count));
	MUST(count == 4);
	OK(C_GetMechanismInfo(slot, CKM_ECDSA, &mechanism));
	MUST(mechanism.ulMaxKeySize == 256 && (mechanism.flags & CKF_SIGN));
	GIVES(CKR_MECHANISM_INVALID, C_GetMechanismInfo(slot, CKM_RSA_PKCS, &mechanism));
	OK(C_GetSessionInfo(session, &info));
	MUST(info.state == CKS_RO_USER_FUNCTIONS);

	GIVES(CKR_TOKEN_WRITE_PROTECTED, C_DestroyObject(session, key));
	GIVES(CKR_TOKEN_WRITE_PROTECTED, C_CreateObject(session, NULL, 0, &key));
	GIVES(CKR_FUNCTION_NOT_SUPPORTED, C_DecryptInit(session, &ecdsa, key));
	CK_ATTRIBUTE template[] = {{CKA_ID, small, 1}, {CKA_VALUE, NULL, 0}, {CKA_CLASS, &class, sizeof class}};
	GIVES(CKR_ATTRIBUTE_SENSITIVE, C_GetAttributeValue(session, key, template, 3));
	MUST(template[0].ulValueLen == CK_UNAVAILABLE_INFORMATION && class == CKO_PRIVATE_KEY);
	GIVES(CKR_OBJECT_HANDLE_INVALID, C_GetAttributeValue(session, key + 1, template + 2, 1));
	GIVES(CKR_ATTRIBUTE_VALUE_INVALID, C_FindObjectsInit(session, template, 1));
	GIVES(CKR_OPERATION_NOT_INITIALIZED, C_FindObjects(session, &key, 1, &count));
	OK(C_FindObjectsInit(session, NULL, 0));
	GIVES(CKR_OPERATION_ACTIVE, C_FindObjectsInit(session, NULL, 0));

	GIVES(CKR_OPERATION_NOT_INITIALIZED, C_Sign(session, small, 1, signature, &size));
	GIVES(CKR_KEY_HANDLE_INVALID, C_SignInit(session, &ecdsa, key + 1));
	OK(C_SignInit(session, &ecdsa, key));
	GIVES(CKR_OPERATION_ACTIVE, C_SignInit(session, &ecdsa, key));
	OK(C_Sign(session, small, 1, NULL, &size));
	OK(C_CloseAllSessions(slot));
	GIVES(CKR_SESSION_HANDLE_INVALID, C_Sign(session, small, 1, signature, &size));
	OK(C_Finalize(NULL));
	GIVES(CKR_CRYPTOKI_NOT_INITIALIZED, C_GetSlotList(CK_TRUE, NULL, &count));
	start();
	MUST(try_sign(session) == CKR_OK);
}

static void *sign_ten(void *unused) {
	CK_SESSION_HANDLE s = open_session();
	for (int i = 0; i < 10; i++) MUST(try_sign(s) == CKR_OK);
	OK(C_CloseSession(s));
	return unused;
}

static void ignore(int signal) { (void)signal; }

/* Eight threads sign, while a timer interrupts their system calls. */
static void threads(void) {
	pthread_t ids[8];
	sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
	for (int i = 0; i < 8; i++) MUST(pthread_create(&ids[i], NULL, sign_ten, NULL) == 0);
	sigset_t alarm, before;
	sigemptyset(&alarm);
	sigaddset(&alarm, SIGALRM);
	pthread_sigmask(SIG_BLOCK, &alarm, &before);
	for (int i = 0; i < 8; i++) pthread_join(ids[i], NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* One child goes on with its parent's session, and one begins anew. */
static void forks(int without_module) {
	pid_t helper = child();
	for (int anew = 0, status; anew < 2; anew++) {
		pid_t pid = fork();
		if (pid == 0) {
			MUST(descriptors() == without_module);
			if (anew) start();
			MUST(try_sign(session) == CKR_OK);
			OK(C_Finalize(NULL));
			_exit(0);
		}
		MUST(try_sign(session) == CKR_OK);
		MUST(waitpid(pid, &status, 0) == pid && status == 0);
	}
	MUST(child() == helper);
}

/* kills ends the helper between the parts of a signature, which it prints. */
static void kills(void) {
	static CK_BYTE zeros[3 << 20];
	CK_BYTE signature[64];
	CK_ULONG size = sizeof signature;
	OK(C_SignInit(session, &ecdsa, key));
	for (int reaped = 0; reaped < 2; reaped++) {
		OK(C_SignUpdate(session, zeros, sizeof zeros));
		pid_t helper = child();
		MUST(helper > 0 && kill(helper, SIGKILL) == 0);
		if (reaped) waitpid(helper, NULL, 0);
	}
	OK(C_SignFinal(session, signature, &size));
	fwrite(signature, 1, size, stdout);
}

static void close_all(void) {
	for (int fd = 3; fd < 64; fd++) close(fd);
}

/* closes gives the numbers of the module's descriptors to sockets of its own, which must stay untouched. */
static void closes(void) {
	int own[4][2];
	MUST(try_sign(session) == CKR_OK);
	close_all();
	for (int i = 0; i < 4; i++) MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, own[i]) == 0);
	MUST(try_sign(session) == CKR_OK);
	OK(C_Finalize(NULL));
	for (int i = 0; i < 4; i++) {
		struct pollfd touched[] = {{own[i][0], POLLIN, 0}, {own[i][1], POLLIN, 0}};
		MUST(poll(touched, 2, 0) == 0 && close(own[i][0]) == 0 && close(own[i][1]) == 0);
	}
}

static void *sign_in_vain(void *unused) {
	MUST(try_sign(open_session()) != CKR_OK);
	return unused;
}

/* Once a line says that a thread's signature waits, other calls go on, and C_Finalize ends the wait. */
static void waits(void) {
	pthread_t id;
	CK_OBJECT_HANDLE found[16];
	MUST(pthread_create(&id, NULL, sign_in_vain, NULL) == 0);
	MUST(getchar() == '\n' && find(NULL, 0, found) > 0);
	OK(C_Finalize(NULL));
	pthread_join(id, NULL);
}

/* obey answers each line with the result of a signature, and its time in microseconds. */
static void obey(void) {
	for (int c; (c = getchar()) != EOF; fflush(stdout)) {
		struct timespec from, to;
		if (c == 'r') OK(C_Finalize(NULL)), start();
		if (c != '\n') continue;
		clock_gettime(CLOCK_MONOTONIC, &from);
		CK_RV rv = try_sign(session);
		clock_gettime(CLOCK_MONOTONIC, &to);
		printf("%lx %ld\n", rv, (to.tv_sec - from.tv_sec) * 1000000 + (to.tv_nsec - from.tv_nsec) / 1000);
	}
}

int main(int count, char **arguments) {
	MUST(count >= 3);
#define IS(name) (strcmp(arguments[2], name) == 0)
	if (IS("daemon")) close(STDIN_FILENO), close(STDOUT_FILENO);
	if (IS("closes")) close_all();
	int before = descriptors();
	MUST((library = dlopen(arguments[1], RTLD_NOW)));
	MUST(((CK_C_GetFunctionList)dlsym(library, "C_GetFunctionList"))(&p) == CKR_OK);
	if (IS("daemon")) MUST(chdir("/") == 0);
	if (IS("list")) list();
	else start();
	if (IS("sign")) sign(arguments + 3);
	if (IS("misuse")) misuse();
	if (IS("threads")) threads();
	if (IS("forks")) forks(before);
	if (IS("kills")) kills();
	if (IS("closes")) closes();
	if (IS("refused")) sign_in_vain(NULL);
	if (IS("waits")) waits();
	if (IS("obey")) obey();
	if (IS("daemon")) MUST(write(STDOUT_FILENO, "x", 1) < 0 && try_sign(session) == CKR_OK);

	/* Even without C_Finalize, nothing is left of the module. */
	sigset_t blocked;
	struct sigaction broken_pipe;
	MUST(dlclose(library) == 0 && descriptors() == before && child() == 0);
	MUST(sigprocmask(SIG_BLOCK, NULL, &blocked) == 0 && sigisemptyset(&blocked));
	MUST(sigaction(SIGPIPE, NULL, &broken_pipe) == 0 && broken_pipe.sa_handler == SIG_DFL);
	return 0;
}
