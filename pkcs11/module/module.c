/*
 * libsealhost.so is a PKCS#11 module whose tokens are sealhost's identities. It passes
 * each question to a helper process, since Go's runtime would not survive a fork in the
 * program that loads it. This file has the calls that only read, and the table of all.
 */
#include <stdlib.h>
#include <string.h>

#include "session.h"

#define MAX_TEMPLATE (1 << 20)
#define SET(field, text) pad(field, sizeof field, text)

static const CK_VERSION version = {2, 40};

static void pad(unsigned char *field, size_t size, const char *text) {
	memset(field, ' ', size);
	memcpy(field, text, strnlen(text, size));
}

/* hand_over copies what has a size of unit bytes an item, unless only the count is wanted. It frees it. */
static CK_RV hand_over(struct bytes items, size_t unit, void *into, CK_ULONG_PTR count) {
	CK_RV rv = into && *count < items.length / unit ? CKR_BUFFER_TOO_SMALL : CKR_OK;
	*count = items.length / unit;
	if (into && rv == CKR_OK && *count > 0) memcpy(into, items.data, *count * unit);
	free(items.data);
	return rv;
}

static CK_RV ask_slot(CK_SLOT_ID slot, struct request request, struct answer *answer) {
	CK_RV rv = token_of_slot(slot, &request);
	return rv == CKR_OK ? helper_ask(&request, answer) : rv;
}

CK_RV C_GetInfo(CK_INFO_PTR info) {
	if (!info) return CKR_ARGUMENTS_BAD;
	*info = (CK_INFO){.cryptokiVersion = version, .libraryVersion = {1, 0}};
	SET(info->manufacturerID, "sealhost");
	SET(info->libraryDescription, "sealhost");
	return check_initialized();
}

CK_RV C_GetSlotList(CK_BBOOL with_token, CK_SLOT_ID_PTR list, CK_ULONG_PTR count) {
	(void)with_token;
	struct bytes ids;
	CK_RV rv = count ? list_slots(&ids) : CKR_ARGUMENTS_BAD;
	return rv == CKR_OK ? hand_over(ids, sizeof *list, list, count) : rv;
}

CK_RV C_GetSlotInfo(CK_SLOT_ID slot, CK_SLOT_INFO_PTR info) {
	struct request request;
	CK_RV rv = info ? token_of_slot(slot, &request) : CKR_ARGUMENTS_BAD;
	if (rv != CKR_OK) return rv;
	*info = (CK_SLOT_INFO){.flags = CKF_TOKEN_PRESENT};
	SET(info->slotDescription, request.token.name);
	SET(info->manufacturerID, "sealhost");
	return CKR_OK;
}

CK_RV C_GetTokenInfo(CK_SLOT_ID slot, CK_TOKEN_INFO_PTR info) {
	struct answer names;
	CK_RV rv = info ? ask_slot(slot, (struct request){.operation = NAME_TOKEN}, &names) : CKR_ARGUMENTS_BAD;
	if (rv != CKR_OK) return rv;
	const CK_ULONG unknown = CK_UNAVAILABLE_INFORMATION;
	*info = (CK_TOKEN_INFO){
		.flags = CKF_TOKEN_INITIALIZED | CKF_USER_PIN_INITIALIZED | CKF_WRITE_PROTECTED, .ulMaxPinLen = 255,
		.ulSessionCount = unknown, .ulRwSessionCount = unknown,
		.ulTotalPublicMemory = unknown, .ulFreePublicMemory = unknown,
		.ulTotalPrivateMemory = unknown, .ulFreePrivateMemory = unknown,
	};
	char *serial = (char *)names.bytes.data;
	SET(info->serialNumber, serial);
	SET(info->label, serial + strnlen(serial, sizeof info->serialNumber));
	SET(info->manufacturerID, "sealhost");
	SET(info->model, "sealhost");
	SET(info->utcTime, "");
	free(serial);
	return CKR_OK;
}

CK_RV C_GetMechanismList(CK_SLOT_ID slot, CK_MECHANISM_TYPE_PTR list, CK_ULONG_PTR count) {
	struct answer types;
	CK_RV rv = count ? ask_slot(slot, (struct request){.operation = LIST_MECHANISMS}, &types) : CKR_ARGUMENTS_BAD;
	return rv == CKR_OK ? hand_over(types.bytes, sizeof *list, list, count) : rv;
}

CK_RV C_GetMechanismInfo(CK_SLOT_ID slot, CK_MECHANISM_TYPE type, CK_MECHANISM_INFO_PTR info) {
	struct answer answer;
	struct request request = {.operation = DESCRIBE_MECHANISM, .type = type};
	CK_RV rv = info ? ask_slot(slot, request, &answer) : CKR_ARGUMENTS_BAD;
	return rv == CKR_OK ? hand_over(answer.bytes, sizeof *info, info, &(CK_ULONG){1}) : rv;
}

static CK_RV encode(const CK_ATTRIBUTE *template, CK_ULONG count, struct bytes *into) {
	size_t room = 0;
	if (!template && count > 0) return CKR_ARGUMENTS_BAD;
	for (CK_ULONG i = 0; i < count; i++) {
		const CK_ATTRIBUTE *a = &template[i];
		CK_ULONG head[] = {a->type, a->ulValueLen};
		if ((!a->pValue && a->ulValueLen > 0) || a->ulValueLen > MAX_TEMPLATE || into->length > MAX_TEMPLATE) {
			return CKR_ATTRIBUTE_VALUE_INVALID;
		}
		if (!append(into, &room, head, sizeof head) || !append(into, &room, a->pValue, a->ulValueLen)) return CKR_HOST_MEMORY;
	}
	return CKR_OK;
}

CK_RV C_FindObjectsInit(CK_SESSION_HANDLE handle, CK_ATTRIBUTE_PTR template, CK_ULONG count) {
	struct request request = {.operation = FIND};
	struct answer found = {0};
	struct session *session;
	CK_RV rv = token_of_session(handle, &request);
	if (rv == CKR_OK) rv = encode(template, count, &request.data);
	if (rv == CKR_OK) rv = helper_ask(&request, &found);
	free(request.data.data);
	if (rv == CKR_OK && (rv = enter_session(handle, &session)) == CKR_OK) {
		if (!session->found.data) session->found = found.bytes;
		rv = leave(session->found.data == found.bytes.data ? CKR_OK : CKR_OPERATION_ACTIVE);
	}
	if (rv != CKR_OK) free(found.bytes.data);
	return rv;
}

CK_RV C_FindObjects(CK_SESSION_HANDLE handle, CK_OBJECT_HANDLE_PTR objects, CK_ULONG most, CK_ULONG_PTR count) {
	struct session *s;
	CK_RV rv = objects && count ? enter_session(handle, &s) : CKR_ARGUMENTS_BAD;
	if (rv != CKR_OK) return rv;
	if (!s->found.data) return leave(CKR_OPERATION_NOT_INITIALIZED);
	size_t left = (s->found.length - s->handed) / sizeof *objects;
	*count = left < most ? left : most;
	memcpy(objects, s->found.data + s->handed, *count * sizeof *objects);
	s->handed += *count * sizeof *objects;
	return leave(CKR_OK);
}

CK_RV C_FindObjectsFinal(CK_SESSION_HANDLE handle) {
	struct session *session;
	CK_RV rv = enter_session(handle, &session);
	if (rv != CKR_OK) return rv;
	if (!session->found.data) return leave(CKR_OPERATION_NOT_INITIALIZED);
	free(session->found.data);
	session->found = (struct bytes){0};
	session->handed = 0;
	return leave(CKR_OK);
}

/* One attribute that is absent, secret or too large does not keep the others from being read. */
CK_RV C_GetAttributeValue(CK_SESSION_HANDLE handle, CK_OBJECT_HANDLE object, CK_ATTRIBUTE_PTR template, CK_ULONG count) {
	struct request request = {.operation = READ, .object = object};
	CK_RV result = template || count == 0 ? token_of_session(handle, &request) : CKR_ARGUMENTS_BAD;
	if (result != CKR_OK) return result;
	for (CK_ULONG i = 0; i < count; i++) {
		struct answer value;
		request.type = template[i].type;
		CK_RV rv = helper_ask(&request, &value);
		if (rv == CKR_OK) rv = hand_over(value.bytes, 1, template[i].pValue, &template[i].ulValueLen);
		if (rv == CKR_OK) continue;
		if (rv != CKR_ATTRIBUTE_TYPE_INVALID && rv != CKR_ATTRIBUTE_SENSITIVE && rv != CKR_BUFFER_TOO_SMALL) return rv;
		template[i].ulValueLen = CK_UNAVAILABLE_INFORMATION;
		result = rv;
	}
	return result;
}

/* These two stand for every call that the module lacks, and read none of its arguments. */
static CK_RV unsupported(void) { return CKR_FUNCTION_NOT_SUPPORTED; }
static CK_RV read_only(void) { return CKR_TOKEN_WRITE_PROTECTED; }

#define STUB(name, stub) functions.name = (CK_##name)(void (*)(void))stub;
#define OWN(name) functions.name = name;

static CK_FUNCTION_LIST functions;

__attribute__((constructor)) static void fill_table(void) {
	functions.version = version;
#define CK_PKCS11_2_0_ONLY
#define CK_PKCS11_FUNCTION_INFO(name) STUB(name, unsupported)
#include "pkcs11f.h"
	STUB(C_InitToken, read_only) STUB(C_InitPIN, read_only) STUB(C_SetPIN, read_only)
	STUB(C_CreateObject, read_only) STUB(C_CopyObject, read_only) STUB(C_DestroyObject, read_only)
	STUB(C_SetAttributeValue, read_only) STUB(C_GenerateKey, read_only) STUB(C_GenerateKeyPair, read_only)
	OWN(C_Initialize) OWN(C_Finalize) OWN(C_GetInfo) OWN(C_GetFunctionList)
	OWN(C_GetSlotList) OWN(C_GetSlotInfo) OWN(C_GetTokenInfo) OWN(C_GetMechanismList) OWN(C_GetMechanismInfo)
	OWN(C_OpenSession) OWN(C_CloseSession) OWN(C_CloseAllSessions) OWN(C_GetSessionInfo) OWN(C_Login) OWN(C_Logout)
	OWN(C_FindObjectsInit) OWN(C_FindObjects) OWN(C_FindObjectsFinal) OWN(C_GetAttributeValue)
	OWN(C_SignInit) OWN(C_Sign) OWN(C_SignUpdate) OWN(C_SignFinal)
}

CK_RV C_GetFunctionList(CK_FUNCTION_LIST_PTR_PTR list) {
	if (!list) return CKR_ARGUMENTS_BAD;
	*list = &functions;
	return CKR_OK;
}
