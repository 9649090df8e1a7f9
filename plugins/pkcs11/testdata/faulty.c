/*
 * A PKCS#11 module that passes calls on to the one in $FAULTY_MODULE, with the
 * faults that SoftHSM will not produce. A fault is on while a file of its name
 * is in $FAULTY_DIR; one that happens once removes its file. Calls of interest
 * are appended to the file "calls" there.
 *
 * The faults that are named after a product imitate what its vendor documents.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "platform.h"

static CK_FUNCTION_LIST real, faulty;
static CK_SLOT_ID shift; /* added to every slot's number */
static atomic_int dead;  /* no session works until the next C_Initialize */

#define PATH(name) char path[4096]; snprintf(path, sizeof path, "%s/%s", getenv("FAULTY_DIR"), name)

static int on(const char *fault) {
	PATH(fault);
	return access(path, F_OK) == 0;
}

static int once(const char *fault) {
	PATH(fault);
	return unlink(path) == 0;
}

static void record(const char *call) {
	PATH("calls");
	int fd = open(path, O_WRONLY | O_APPEND | O_CREAT, 0600);
	dprintf(fd, "%s\n", call);
	close(fd);
}

static int gone(void) {
	if (on("removed") || once("failover")) dead = 1;
	return dead;
}

static CK_RV initialize(CK_VOID_PTR args) {
	dead = 0;
	shift = on("renumbered") ? 7 : 0;
	return real.C_Initialize(args);
}

static CK_RV get_slot_list(CK_BBOOL present, CK_SLOT_ID_PTR slots, CK_ULONG_PTR count) {
	if (on("removed")) {
		*count = 0;
		return CKR_OK;
	}
	CK_RV rv = real.C_GetSlotList(present, slots, count);
	for (CK_ULONG i = 0; rv == CKR_OK && slots && i < *count; i++) slots[i] += shift;
	return rv;
}

static void pad(CK_UTF8CHAR *field, size_t size, const char *text) {
	memset(field, ' ', size);
	memcpy(field, text, strlen(text));
}

static CK_RV get_token_info(CK_SLOT_ID slot, CK_TOKEN_INFO_PTR info) {
	CK_RV rv = real.C_GetTokenInfo(slot - shift, info);
	if (on("final-try")) info->flags |= CKF_USER_PIN_FINAL_TRY;
	if (on("locked")) info->flags |= CKF_USER_PIN_LOCKED;
	if (on("read-only")) info->flags |= CKF_WRITE_PROTECTED;
	if (on("no-login")) info->flags &= ~CKF_LOGIN_REQUIRED;
	if (on("three-sessions")) info->ulMaxSessionCount = 3;
	if (on("yubihsm")) pad(info->model, sizeof info->model, "YubiHSM");
	if (on("google")) {
		info->flags &= ~CKF_LOGIN_REQUIRED;
		pad(info->model, sizeof info->model, "Cloud KMS Token");
		memset(info->serialNumber, '0', sizeof info->serialNumber);
	}
	if (on("nul-padded"))
		for (int i = sizeof info->label - 1; i >= 0 && info->label[i] == ' '; i--) info->label[i] = 0;
	return rv;
}

static CK_RV open_session(CK_SLOT_ID slot, CK_FLAGS flags, CK_VOID_PTR app, CK_NOTIFY notify, CK_SESSION_HANDLE_PTR session) {
	if (gone()) return CKR_DEVICE_REMOVED;
	if (on("read-only") && flags & CKF_RW_SESSION) return CKR_TOKEN_WRITE_PROTECTED;
	record("open");
	return real.C_OpenSession(slot - shift, flags, app, notify, session);
}

static CK_RV login(CK_SESSION_HANDLE session, CK_USER_TYPE user, CK_UTF8CHAR_PTR pin, CK_ULONG length) {
	if (user == CKU_CONTEXT_SPECIFIC) {
		record("pin");
		if (on("other-signature-pin")) return CKR_PIN_INCORRECT;
		if (on("vendor-code-for-signature")) return CKR_VENDOR_DEFINED + 1;
		return real.C_Login(session, user, pin, length);
	}
	record("login");
	if (on("vendor-code")) return CKR_VENDOR_DEFINED + 1;
	CK_RV rv = real.C_Login(session, user, pin, length);
	if (on("crash-in-login")) raise(SIGKILL);
	return rv;
}

static CK_RV find_objects_init(CK_SESSION_HANDLE session, CK_ATTRIBUTE_PTR template, CK_ULONG count) {
	return gone() ? CKR_DEVICE_REMOVED : real.C_FindObjectsInit(session, template, count);
}

static CK_RV sign_init(CK_SESSION_HANDLE session, CK_MECHANISM_PTR mechanism, CK_OBJECT_HANDLE key) {
	if (gone()) return CKR_DEVICE_REMOVED;
	int hangs = once("hang"); /* decided before a test can see the call */
	record("sign");
	if (once("logout")) real.C_Logout(session);
	if (once("crash")) abort();
	if (hangs) sleep(60);
	for (int i = 0; i < 60000 && on("stall"); i++) usleep(1000);
	if (on("broken")) return CKR_DEVICE_ERROR;
	if (on("no-mechanism")) return CKR_MECHANISM_INVALID;
	return real.C_SignInit(session, mechanism, key);
}

static CK_RV sign(CK_SESSION_HANDLE session, CK_BYTE_PTR data, CK_ULONG length, CK_BYTE_PTR signature, CK_ULONG_PTR size) {
	CK_RV refusal = CKR_OK;
	if (signature && on("slow")) usleep(5000); /* a module tells the size without asking the device */
	if (on("yubihsm") && length > 2048) refusal = CKR_ARGUMENTS_BAD;
	if (on("late-pin-check")) refusal = CKR_PIN_INCORRECT;
	if (refusal == CKR_OK) return real.C_Sign(session, data, length, signature, size);
	CK_BYTE discarded[1024];
	CK_ULONG room = sizeof discarded;
	real.C_Sign(session, data, length, discarded, &room); /* a failure ends the operation */
	return refusal;
}

static CK_RV get_attribute_value(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object, CK_ATTRIBUTE_PTR template, CK_ULONG count) {
	static const CK_BYTE old_ed25519[] = {0x06, 0x09, 0x2b, 0x06, 0x01, 0x04, 0x01, 0xda, 0x47, 0x0f, 0x01};
	if (count != 1 || template->type != CKA_EC_PARAMS || !on("luna")) return real.C_GetAttributeValue(session, object, template, count);
	if (template->pValue) memcpy(template->pValue, old_ed25519, sizeof old_ed25519);
	template->ulValueLen = sizeof old_ed25519;
	return CKR_OK;
}

/* private_flag returns a template's CKA_PRIVATE, which the plugin always gives. */
static CK_BBOOL *private_flag(CK_ATTRIBUTE_PTR template) {
	while (template->type != CKA_PRIVATE) template++;
	return template->pValue;
}

static CK_RV generate_key_pair(CK_SESSION_HANDLE session, CK_MECHANISM_PTR mechanism, CK_ATTRIBUTE_PTR public,
	CK_ULONG public_count, CK_ATTRIBUTE_PTR private, CK_ULONG private_count, CK_OBJECT_HANDLE_PTR public_key,
	CK_OBJECT_HANDLE_PTR private_key) {
	record("generate");
	if (on("cloudhsm") && !*private_flag(public)) return CKR_ATTRIBUTE_VALUE_INVALID;
	if (on("nshield") && *private_flag(public)) return CKR_ATTRIBUTE_VALUE_INVALID;
	if (on("yubikey")) return CKR_USER_TYPE_INVALID;
	if (on("google")) return CKR_TEMPLATE_INCOMPLETE;
	if (once("not-private")) *private_flag(private) = CK_FALSE;
	CK_BBOOL yes = CK_TRUE;
	CK_ATTRIBUTE longer[private_count + 1];
	if (on("always-authenticate")) {
		memcpy(longer, private, private_count * sizeof *private);
		longer[private_count++] = (CK_ATTRIBUTE){CKA_ALWAYS_AUTHENTICATE, &yes, sizeof yes};
		private = longer;
	}
	if (once("rival")) /* another client makes the same key just ahead of us */
		real.C_GenerateKeyPair(session, mechanism, public, public_count, private, private_count, public_key, private_key);
	CK_RV rv = real.C_GenerateKeyPair(session, mechanism, public, public_count, private, private_count, public_key, private_key);
	return once("lost-answer") ? CKR_DEVICE_ERROR : rv;
}

static CK_RV set_attribute_value(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object, CK_ATTRIBUTE_PTR template, CK_ULONG count) {
	return on("unmodifiable") ? CKR_ACTION_PROHIBITED : real.C_SetAttributeValue(session, object, template, count);
}

CK_RV C_GetFunctionList(CK_FUNCTION_LIST_PTR_PTR list) {
	if (!real.C_Initialize) {
		void *library = dlopen(getenv("FAULTY_MODULE"), RTLD_NOW | RTLD_LOCAL);
		CK_C_GetFunctionList get = library ? (CK_C_GetFunctionList)dlsym(library, "C_GetFunctionList") : NULL;
		if (!get || get(list) != CKR_OK) return CKR_GENERAL_ERROR;
		faulty = real = **list;
		faulty.C_Initialize = initialize;
		faulty.C_GetSlotList = get_slot_list;
		faulty.C_GetTokenInfo = get_token_info;
		faulty.C_OpenSession = open_session;
		faulty.C_Login = login;
		faulty.C_FindObjectsInit = find_objects_init;
		faulty.C_SignInit = sign_init;
		faulty.C_Sign = sign;
		faulty.C_GetAttributeValue = get_attribute_value;
		faulty.C_GenerateKeyPair = generate_key_pair;
		faulty.C_SetAttributeValue = set_attribute_value;
	}
	*list = &faulty;
	return CKR_OK;
}
