/* Signing. The size of a signature is known from its beginning, so asking for it signs nothing. */
#include <stdlib.h>
#include <string.h>

#include "session.h"

#define MAX_PARAMETER 64
#define PART (1 << 20)   /* what is gathered for a hash before the helper gets it */
#define WHOLE (64 << 20) /* the limit where the mechanism does not hash */

/* take makes a session's signing the calling thread's own, so that it needs no lock. */
static CK_RV take(CK_SESSION_HANDLE handle, struct signing **signing) {
	struct session *session;
	CK_RV rv = enter_session(handle, &session);
	if (rv != CKR_OK) return rv;
	*signing = session->signing;
	session->signing = NULL;
	return leave(*signing ? CKR_OK : CKR_OPERATION_NOT_INITIALIZED);
}

/* keep gives a signing to its session, unless rv says that it has failed. */
static CK_RV keep(CK_SESSION_HANDLE handle, struct signing *signing, CK_RV rv) {
	struct session *session;
	if (rv == CKR_OK && (rv = enter_session(handle, &session)) == CKR_OK) {
		if (!session->signing) session->signing = signing;
		rv = leave(session->signing == signing ? CKR_OK : CKR_OPERATION_ACTIVE);
	}
	if (rv != CKR_OK) free_signing(signing);
	return rv;
}

/* advance asks the helper for the next state, and for the signature's size. */
static CK_RV advance(struct signing *signing, enum operation operation) {
	struct answer answer;
	signing->request.operation = operation;
	CK_RV rv = helper_ask(&signing->request, &answer);
	if (rv != CKR_OK) return rv;
	free(signing->request.state.data);
	signing->request.state = answer.bytes;
	signing->request.data.length = 0;
	signing->size = answer.number;
	return CKR_OK;
}

static CK_RV add(struct signing *signing, const CK_BYTE *data, size_t length) {
	struct bytes *gathered = &signing->request.data;
	bool hashes = signing->request.state.length > 0;
	if (!data && length > 0) return CKR_ARGUMENTS_BAD;
	if (!hashes && length > WHOLE - gathered->length) {
		return complain(CKR_DATA_LEN_RANGE, "the data is larger than the limit of 64 MiB",
			"use an ECDSA or RSA key, with a mechanism that hashes");
	}
	while (hashes && length > PART - gathered->length) {
		size_t part = PART - gathered->length;
		CK_RV rv = append(gathered, &signing->room, data, part) ? advance(signing, ABSORB) : CKR_HOST_MEMORY;
		if (rv != CKR_OK) return rv;
		data += part;
		length -= part;
	}
	return append(gathered, &signing->room, data, length) ? CKR_OK : CKR_HOST_MEMORY;
}

static bool same(struct bytes a, struct bytes b) {
	return a.length == b.length && (a.length == 0 || memcmp(a.data, b.data, a.length) == 0);
}

static bool copy(struct bytes *to, struct bytes from) { return append(to, &(size_t){0}, from.data, from.length); }

/* recall begins a signing as its session's last began, if they are alike. That spares a trip to the helper. */
static bool recall(CK_SESSION_HANDLE handle, struct signing *signing) {
	struct session *session;
	if (enter_session(handle, &session) != CKR_OK) return false;
	const struct signing *last = session->begun;
	struct request *now = &signing->request;
	bool alike = last && last->request.object == now->object && last->request.type == now->type &&
		same(last->request.parameter, now->parameter) && copy(&now->state, last->request.state);
	if (alike) signing->size = last->size;
	leave(CKR_OK);
	return alike;
}

/* begin asks the helper, and leaves a copy for recall. */
static CK_RV begin(CK_SESSION_HANDLE handle, struct signing *signing) {
	CK_RV rv = advance(signing, BEGIN);
	struct session *session;
	struct signing *spare = rv == CKR_OK ? malloc(sizeof *spare) : NULL;
	if (!spare) return rv;
	const struct request *from = &signing->request;
	*spare = (struct signing){.request = {.object = from->object, .type = from->type}, .size = signing->size};
	if (copy(&spare->request.parameter, from->parameter) && copy(&spare->request.state, from->state) &&
		enter_session(handle, &session) == CKR_OK) {
		free_signing(session->begun);
		session->begun = spare;
		return leave(CKR_OK);
	}
	free_signing(spare);
	return CKR_OK;
}

CK_RV C_SignInit(CK_SESSION_HANDLE handle, CK_MECHANISM_PTR mechanism, CK_OBJECT_HANDLE key) {
	struct signing *signing;
	if (!mechanism) { /* which cancels */
		CK_RV rv = take(handle, &signing);
		if (rv == CKR_OK) free_signing(signing);
		return rv;
	}
	struct bytes parameter = {mechanism->pParameter, mechanism->pParameter ? mechanism->ulParameterLen : 0};
	if (parameter.length > MAX_PARAMETER) return CKR_MECHANISM_PARAM_INVALID;
	if (!(signing = calloc(1, sizeof *signing))) return CKR_HOST_MEMORY;
	signing->request.object = key;
	signing->request.type = mechanism->mechanism;
	CK_RV rv = token_of_session(handle, &signing->request);
	if (rv == CKR_OK && !copy(&signing->request.parameter, parameter)) rv = CKR_HOST_MEMORY;
	if (rv == CKR_OK && !recall(handle, signing)) rv = begin(handle, signing);
	return keep(handle, signing, rv);
}

CK_RV C_SignUpdate(CK_SESSION_HANDLE handle, CK_BYTE_PTR data, CK_ULONG length) {
	struct signing *signing;
	CK_RV rv = take(handle, &signing);
	return rv == CKR_OK ? keep(handle, signing, add(signing, data, length)) : rv;
}

CK_RV C_Sign(CK_SESSION_HANDLE handle, CK_BYTE_PTR data, CK_ULONG length, CK_BYTE_PTR signature, CK_ULONG_PTR size) {
	struct signing *signing;
	CK_RV rv = take(handle, &signing);
	if (rv != CKR_OK) return rv;
	if (!size) return keep(handle, signing, CKR_ARGUMENTS_BAD);
	if (!signature || *size < signing->size) {
		*size = signing->size;
		rv = keep(handle, signing, CKR_OK);
		return rv == CKR_OK && signature ? CKR_BUFFER_TOO_SMALL : rv;
	}
	struct answer answer;
	rv = add(signing, data, length);
	signing->request.operation = SIGN;
	if (rv == CKR_OK && (rv = helper_ask(&signing->request, &answer)) == CKR_OK) {
		if (answer.bytes.length == signing->size) memcpy(signature, answer.bytes.data, *size = signing->size);
		else rv = CKR_GENERAL_ERROR;
		free(answer.bytes.data);
	}
	free_signing(signing);
	return rv;
}

CK_RV C_SignFinal(CK_SESSION_HANDLE handle, CK_BYTE_PTR signature, CK_ULONG_PTR size) {
	return C_Sign(handle, NULL, 0, signature, size);
}
