#include "session.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards all below */
static bool initialized, forked, logged_in;
static struct session *sessions;
static CK_SESSION_HANDLE last_handle;
/* A slot's ID is its place here. None is ever dropped, so an ID keeps its identity. */
static struct identity *slots;
static size_t slot_count;

static CK_RV enter(void) {
	pthread_mutex_lock(&lock);
	return initialized ? CKR_OK : leave(CKR_CRYPTOKI_NOT_INITIALIZED);
}

CK_RV check_initialized(void) {
	CK_RV rv = enter();
	return rv == CKR_OK ? leave(rv) : rv;
}

CK_RV enter_session(CK_SESSION_HANDLE handle, struct session **session) {
	CK_RV rv = enter();
	if (rv != CKR_OK) return rv;
	for (*session = sessions; *session && (*session)->handle != handle;) *session = (*session)->next;
	return *session ? CKR_OK : leave(CKR_SESSION_HANDLE_INVALID);
}

CK_RV leave(CK_RV rv) {
	pthread_mutex_unlock(&lock);
	return rv;
}

bool append(struct bytes *to, size_t *room, const void *data, size_t length) {
	if (length == 0) return true;
	if (length > *room - to->length) {
		unsigned char *larger = realloc(to->data, 2 * to->length + length);
		if (!larger) return false;
		to->data = larger;
		*room = 2 * to->length + length;
	}
	memcpy(to->data + to->length, data, length);
	to->length += length;
	return true;
}

/* find_slot searches from a place near the answer, among the first of the slots. */
static CK_SLOT_ID find_slot(const char *name, size_t near, size_t among) {
	for (size_t i = 0; i < among; i++) {
		if (strcmp(slots[(near + i) % among].name, name) == 0) return (near + i) % among;
	}
	return slot_count;
}

CK_RV list_slots(struct bytes *ids) {
	struct answer names;
	CK_RV rv = check_initialized();
	if (rv == CKR_OK) rv = helper_ask(&(struct request){.operation = LIST_TOKENS}, &names);
	if (rv != CKR_OK) return rv;
	pthread_mutex_lock(&lock);
	size_t known = slot_count, room = 0;
	struct identity *larger = reallocarray(slots, known + names.number + 1, sizeof *slots);
	if (larger) slots = larger;
	bool fits = larger;
	*ids = (struct bytes){0};
	const char *name = (char *)names.bytes.data, *end = name + names.bytes.length;
	for (CK_SLOT_ID id = 0, n = 0; fits && n < names.number && name < end; n++, name += strlen(name) + 1) {
		if ((id = find_slot(name, id, known)) == slot_count) snprintf(slots[slot_count++].name, sizeof *slots, "%s", name);
		fits = append(ids, &room, &id, sizeof id);
	}
	free(names.bytes.data);
	if (!fits) free(ids->data);
	return leave(fits ? CKR_OK : CKR_HOST_MEMORY);
}

static CK_RV token_of_known_slot(CK_SLOT_ID slot, struct request *request) {
	CK_RV rv = enter();
	if (rv != CKR_OK) return rv;
	if (slot >= slot_count) return leave(CKR_SLOT_ID_INVALID);
	request->token = slots[slot];
	return leave(CKR_OK);
}

CK_RV token_of_slot(CK_SLOT_ID slot, struct request *request) {
	CK_RV rv = token_of_known_slot(slot, request);
	if (rv != CKR_SLOT_ID_INVALID) return rv;
	struct bytes ids; /* a program that was told a slot's ID may never have listed them */
	if ((rv = list_slots(&ids)) != CKR_OK) return rv;
	free(ids.data);
	return token_of_known_slot(slot, request);
}

CK_RV token_of_session(CK_SESSION_HANDLE handle, struct request *request) {
	struct session *session;
	CK_RV rv = enter_session(handle, &session);
	if (rv != CKR_OK) return rv;
	request->token = slots[session->slot];
	return leave(CKR_OK);
}

void free_signing(struct signing *signing) {
	if (!signing) return;
	free(signing->request.parameter.data);
	free(signing->request.state.data);
	free(signing->request.data.data);
	free(signing);
}

/* close_sessions closes one, or those of a slot, or with neither all. */
static void close_sessions(const struct session *one, const CK_SLOT_ID *slot) {
	for (struct session **at = &sessions; *at;) {
		struct session *session = *at;
		if ((one && session != one) || (slot && session->slot != *slot)) {
			at = &session->next;
			continue;
		}
		*at = session->next;
		free_signing(session->signing);
		free_signing(session->begun);
		free(session->found.data);
		free(session);
		if (one) break;
	}
	logged_in = logged_in && sessions;
}

/* A child may go on with its parent's sessions, or begin anew as the standard tells it to. */
CK_RV C_Initialize(CK_VOID_PTR arguments) {
	(void)arguments; /* the locks are always the system's, and no thread is made */
	pthread_mutex_lock(&lock);
	if (initialized && !forked) return leave(CKR_CRYPTOKI_ALREADY_INITIALIZED);
	close_sessions(NULL, NULL);
	initialized = true;
	forked = false;
	return leave(CKR_OK);
}

CK_RV C_Finalize(CK_VOID_PTR reserved) {
	CK_RV rv = reserved ? CKR_ARGUMENTS_BAD : enter();
	if (rv != CKR_OK) return rv;
	close_sessions(NULL, NULL);
	initialized = false;
	leave(CKR_OK);
	helper_stop();
	return CKR_OK;
}

/* A session may ask to write, as many tools do without need. It then still cannot. */
CK_RV C_OpenSession(CK_SLOT_ID slot, CK_FLAGS flags, CK_VOID_PTR data, CK_NOTIFY notify, CK_SESSION_HANDLE_PTR handle) {
	(void)data, (void)notify;
	if (!handle) return CKR_ARGUMENTS_BAD;
	if (!(flags & CKF_SERIAL_SESSION)) return CKR_SESSION_PARALLEL_NOT_SUPPORTED;
	CK_RV rv = token_of_slot(slot, &(struct request){0});
	if (rv != CKR_OK || (rv = enter()) != CKR_OK) return rv;
	struct session *session = malloc(sizeof *session);
	if (!session) return leave(CKR_HOST_MEMORY);
	*handle = ++last_handle;
	*session = (struct session){.next = sessions, .handle = *handle, .slot = slot, .flags = flags};
	sessions = session;
	return leave(CKR_OK);
}

CK_RV C_CloseSession(CK_SESSION_HANDLE handle) {
	struct session *session;
	CK_RV rv = enter_session(handle, &session);
	if (rv != CKR_OK) return rv;
	close_sessions(session, NULL);
	return leave(CKR_OK);
}

CK_RV C_CloseAllSessions(CK_SLOT_ID slot) {
	CK_RV rv = enter();
	if (rv != CKR_OK) return rv;
	close_sessions(NULL, &slot);
	return leave(slot < slot_count ? CKR_OK : CKR_SLOT_ID_INVALID);
}

CK_RV C_GetSessionInfo(CK_SESSION_HANDLE handle, CK_SESSION_INFO_PTR info) {
	struct session *session;
	CK_RV rv = info ? enter_session(handle, &session) : CKR_ARGUMENTS_BAD;
	if (rv != CKR_OK) return rv;
	static const CK_STATE states[2][2] = {
		{CKS_RO_PUBLIC_SESSION, CKS_RO_USER_FUNCTIONS},
		{CKS_RW_PUBLIC_SESSION, CKS_RW_USER_FUNCTIONS},
	};
	CK_STATE state = states[(session->flags & CKF_RW_SESSION) != 0][logged_in];
	*info = (CK_SESSION_INFO){.slotID = session->slot, .state = state, .flags = session->flags};
	return leave(CKR_OK);
}

static CK_RV set_login(CK_SESSION_HANDLE handle, bool in) {
	struct session *session;
	CK_RV rv = enter_session(handle, &session);
	if (rv != CKR_OK) return rv;
	logged_in = in;
	return leave(CKR_OK);
}

/* The PIN is never read, and a login changes only what C_GetSessionInfo says. */
CK_RV C_Login(CK_SESSION_HANDLE handle, CK_USER_TYPE user, CK_UTF8CHAR_PTR pin, CK_ULONG length) {
	(void)user, (void)pin, (void)length;
	return set_login(handle, true);
}

CK_RV C_Logout(CK_SESSION_HANDLE handle) { return set_login(handle, false); }

static void before_fork(void) { pthread_mutex_lock(&lock); }
static void in_parent(void) { pthread_mutex_unlock(&lock); }

static void in_child(void) {
	forked = true;
	pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void load(void) { pthread_atfork(before_fork, in_parent, in_child); }

__attribute__((destructor)) static void unload(void) {
	C_Finalize(NULL);
	pthread_mutex_lock(&lock);
	free(slots);
	slots = NULL;
	slot_count = 0;
	pthread_mutex_unlock(&lock);
}
