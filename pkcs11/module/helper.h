/*
 * The way to the helper, which is the sealhost beside this library.
 *
 * The helper keeps nothing between calls: each request names its token, and carries
 * its signature's state. So another helper can take over at any time, after a fork
 * or a kill. Package host/internal/command/p11 specifies the messages.
 */
#ifndef SEALHOST_HELPER_H
#define SEALHOST_HELPER_H

#include <stddef.h>

#include "platform.h"

enum operation { LIST_TOKENS = 1, NAME_TOKEN, LIST_MECHANISMS, DESCRIBE_MECHANISM, FIND, READ, BEGIN, ABSORB, SIGN };

struct bytes {
	unsigned char *data;
	size_t length;
};

struct identity {
	char name[129];
};

struct request {
	enum operation operation;
	struct identity token;
	CK_OBJECT_HANDLE object;
	CK_ULONG type; /* of a mechanism or an attribute */
	struct bytes parameter, state, data;
};

struct answer {
	CK_ULONG number;
	struct bytes bytes; /* with a zero after them */
};

/* helper_ask starts a helper if none runs. After CKR_OK the caller frees the answer's bytes. */
CK_RV helper_ask(const struct request *request, struct answer *answer);

/* helper_stop ends the helper, and with it any call that is under way. */
void helper_stop(void);

/* complain prints an error as sealhost does, and returns rv. */
CK_RV complain(CK_RV rv, const char *cause, const char *hint);

#endif
