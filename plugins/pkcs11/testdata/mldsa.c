/*
 * A PKCS#11 module that adds ML-DSA, by the text of PKCS#11 3.2, to the one in $FAULTY_MODULE.
 * A P-256 pair there carries each key's attributes, with the parameter set as its CKA_SUBJECT.
 * The program in $MLDSA_PROGRAM does the arithmetic.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "platform.h"

static CK_FUNCTION_LIST real, wrapper;
static CK_OBJECT_HANDLE signing[1 << 16]; /* by session, the key of an operation of ours */
#define SIGNING(session) signing[(session) & 0xffff]

/* set_of returns 0 for any other key. */
static CK_ULONG set_of(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE key) {
	CK_ULONG set = 0;
	CK_ATTRIBUTE subject = {CKA_SUBJECT, &set, sizeof set};
	return real.C_GetAttributeValue(session, key, &subject, 1) == CKR_OK ? set : 0;
}

static CK_RV compute(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE key, const char *message, void *out, CK_ULONG size) {
	unsigned long long id[8] = {0};
	CK_ATTRIBUTE attribute = {CKA_ID, id, sizeof id};
	char command[256];
	real.C_GetAttributeValue(session, key, &attribute, 1);
	snprintf(command, sizeof command, "\"$MLDSA_PROGRAM\" %lu %llx %s", set_of(session, key), id[0], message);
	FILE *answer = popen(command, "r");
	size_t got = fread(out, 1, size, answer);
	return pclose(answer) == 0 && got == size ? CKR_OK : CKR_DEVICE_ERROR;
}

static CK_RV generate_key_pair(CK_SESSION_HANDLE session, CK_MECHANISM_PTR mechanism, CK_ATTRIBUTE_PTR public,
	CK_ULONG public_count, CK_ATTRIBUTE_PTR private, CK_ULONG private_count, CK_OBJECT_HANDLE_PTR public_key,
	CK_OBJECT_HANDLE_PTR private_key) {
	static CK_BYTE p256[] = {0x06, 0x08, 0x2a, 0x86, 0x48, 0xce, 0x3d, 0x03, 0x01, 0x07};
	if (mechanism->mechanism != CKM_ML_DSA_KEY_PAIR_GEN)
		return real.C_GenerateKeyPair(session, mechanism, public, public_count, private, private_count, public_key, private_key);
	if (mechanism->pParameter) return CKR_MECHANISM_PARAM_INVALID;
	CK_ULONG set = 0;
	CK_ATTRIBUTE a[public_count + 1], b[private_count + 1];
	memcpy(b, private, private_count * sizeof *b);
	for (CK_ULONG i = 0; i < public_count; i++) {
		a[i] = public[i];
		if (a[i].type != CKA_PARAMETER_SET) continue;
		if (a[i].ulValueLen != sizeof set) return CKR_ATTRIBUTE_VALUE_INVALID;
		memcpy(&set, a[i].pValue, sizeof set);
		a[i] = (CK_ATTRIBUTE){CKA_EC_PARAMS, p256, sizeof p256};
	}
	if (!set) return CKR_TEMPLATE_INCOMPLETE;
	if (set != CKP_ML_DSA_65 && set != CKP_ML_DSA_87) return CKR_PARAMETER_SET_NOT_SUPPORTED;
	a[public_count] = b[private_count] = (CK_ATTRIBUTE){CKA_SUBJECT, &set, sizeof set};
	CK_MECHANISM ec = {CKM_EC_KEY_PAIR_GEN, NULL, 0};
	return real.C_GenerateKeyPair(session, &ec, a, public_count + 1, b, private_count + 1, public_key, private_key);
}

static CK_RV get_mechanism_info(CK_SLOT_ID slot, CK_MECHANISM_TYPE type, CK_MECHANISM_INFO_PTR info) {
	if (type != CKM_ML_DSA && type != CKM_ML_DSA_KEY_PAIR_GEN) return real.C_GetMechanismInfo(slot, type, info);
	*info = (CK_MECHANISM_INFO){1952, 2592, type == CKM_ML_DSA ? CKF_SIGN : CKF_GENERATE_KEY_PAIR};
	return CKR_OK;
}

static CK_RV get_attribute_value(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object, CK_ATTRIBUTE_PTR a, CK_ULONG count) {
	CK_ULONG set = set_of(session, object), number = CKK_ML_DSA, class = 0;
	if (!set || count != 1) return real.C_GetAttributeValue(session, object, a, count);
	switch (a->type) {
	case CKA_PARAMETER_SET: number = set; /* fall through */
	case CKA_KEY_TYPE:
		if (a->pValue) memcpy(a->pValue, &number, sizeof number);
		a->ulValueLen = sizeof number;
		return CKR_OK;
	case CKA_VALUE:
		real.C_GetAttributeValue(session, object, &(CK_ATTRIBUTE){CKA_CLASS, &class, sizeof class}, 1);
		a->ulValueLen = class != CKO_PUBLIC_KEY ? CK_UNAVAILABLE_INFORMATION : set == CKP_ML_DSA_65 ? 1952 : 2592;
		if (class != CKO_PUBLIC_KEY) return CKR_ATTRIBUTE_SENSITIVE;
		return a->pValue ? compute(session, object, "", a->pValue, a->ulValueLen) : CKR_OK;
	case CKA_EC_PARAMS: case CKA_EC_POINT:
		a->ulValueLen = CK_UNAVAILABLE_INFORMATION;
		return CKR_ATTRIBUTE_TYPE_INVALID;
	}
	return real.C_GetAttributeValue(session, object, a, count);
}

static CK_RV sign_init(CK_SESSION_HANDLE session, CK_MECHANISM_PTR mechanism, CK_OBJECT_HANDLE key) {
	int ours = mechanism->mechanism == CKM_ML_DSA;
	if (ours != (set_of(session, key) != 0)) return CKR_KEY_TYPE_INCONSISTENT;
	if (!ours) return real.C_SignInit(session, mechanism, key);
	if (mechanism->pParameter) return CKR_MECHANISM_PARAM_INVALID; /* it has no contexts */
	if (SIGNING(session)) return CKR_OPERATION_ACTIVE;
	SIGNING(session) = key;
	return CKR_OK;
}

static CK_RV sign(CK_SESSION_HANDLE session, CK_BYTE_PTR data, CK_ULONG length, CK_BYTE_PTR signature, CK_ULONG_PTR size) {
	CK_OBJECT_HANDLE key = SIGNING(session);
	if (!key) return real.C_Sign(session, data, length, signature, size);
	CK_ULONG room = *size;
	*size = set_of(session, key) == CKP_ML_DSA_65 ? 3309 : 4627;
	if (!signature || room < *size) return signature ? CKR_BUFFER_TOO_SMALL : CKR_OK;
	SIGNING(session) = 0;
	char path[] = "/tmp/mldsa-XXXXXX";
	FILE *message = fdopen(mkstemp(path), "w");
	fwrite(data, 1, length, message);
	fclose(message);
	CK_RV rv = compute(session, key, path, signature, *size);
	unlink(path);
	return rv;
}

CK_RV C_GetFunctionList(CK_FUNCTION_LIST_PTR_PTR list) {
	if (!real.C_Initialize) {
		void *library = dlopen(getenv("FAULTY_MODULE"), RTLD_NOW | RTLD_LOCAL);
		CK_C_GetFunctionList get = library ? (CK_C_GetFunctionList)dlsym(library, "C_GetFunctionList") : NULL;
		if (!get || get(list) != CKR_OK) return CKR_GENERAL_ERROR;
		wrapper = real = **list;
		wrapper.C_GenerateKeyPair = generate_key_pair;
		wrapper.C_GetAttributeValue = get_attribute_value;
		wrapper.C_GetMechanismInfo = get_mechanism_info;
		wrapper.C_SignInit = sign_init;
		wrapper.C_Sign = sign;
	}
	*list = &wrapper;
	return CKR_OK;
}
