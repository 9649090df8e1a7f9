/* What the module remembers: which identity each slot has, and the open sessions. */
#ifndef SEALHOST_SESSION_H
#define SEALHOST_SESSION_H

#include <stdbool.h>

#include "helper.h"

/* A signing is an operation that is under way. */
struct signing {
	struct request request; /* owns its bytes, and has a state if the mechanism hashes */
	size_t room;            /* for request.data */
	CK_ULONG size;          /* of the signature */
};

struct session {
	struct session *next;
	CK_SESSION_HANDLE handle;
	CK_SLOT_ID slot;
	CK_FLAGS flags;
	struct bytes found; /* handles, during a search */
	size_t handed;      /* the bytes of those that the program has */
	struct signing *signing;
	struct signing *begun; /* a copy of the last one, as it began */
};

CK_RV check_initialized(void);

/*
 * After CKR_OK the caller has the module's lock until it calls leave, which returns rv.
 * It must not ask the helper meanwhile.
 */
CK_RV enter_session(CK_SESSION_HANDLE handle, struct session **session);
CK_RV leave(CK_RV rv);

/* These fill in the request's token. */
CK_RV token_of_slot(CK_SLOT_ID slot, struct request *request);
CK_RV token_of_session(CK_SESSION_HANDLE handle, struct request *request);

/* list_slots returns the IDs of those that have a token now. The caller frees them. */
CK_RV list_slots(struct bytes *ids);

void free_signing(struct signing *signing);

/* append reports whether there was memory. Room is what has been allocated. */
bool append(struct bytes *to, size_t *room, const void *data, size_t length);

#endif
