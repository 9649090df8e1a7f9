package pkcs11

/*
#cgo linux LDFLAGS: -ldl
#include <stdlib.h>
#ifdef _WIN32
#include <windows.h>
#define dlopen(path, flags) LoadLibraryA(path)
#define dlsym GetProcAddress
#define dlclose FreeLibrary
#pragma pack(push, 1)
#else
#include <dlfcn.h>
#endif

typedef unsigned long number;
typedef struct { number hash, mgf, salt; } pss;
typedef struct { number type; void *parameter; number size; pss held; } mechanism;
typedef struct { void *mutexes[4]; number flags; void *reserved; } init_args;
// CK_FUNCTION_LIST, as far as C_Sign.
typedef struct {
	unsigned char version[2];
	number (*initialize)(init_args *);
	void *others[41];
	number (*sign_init)(number, mechanism *, number);
	number (*sign)(number, void *, number, void *, number *);
} functions;
#ifdef _WIN32
#pragma pack(pop)
#endif

static functions *load(const char *path) {
	functions *list = NULL;
	void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	if (!library) return NULL;
	number (*get)(functions **) = (number (*)(functions **))dlsym(library, "C_GetFunctionList");
	if (!get || get(&list) != 0 || !list || !list->initialize || !list->sign_init || !list->sign) list = NULL;
	dlclose(library);
	return list;
}

static void *new_mechanism(number type, number hash, number mgf, number salt) {
	mechanism *m = malloc(sizeof *m);
	*m = (mechanism){type, salt ? &m->held : NULL, salt ? sizeof m->held : 0, {hash, mgf, salt}};
	return m;
}

static number initialize(functions *f, number flags, char *text) {
	init_args args = {.flags = flags, .reserved = text};
	return f->initialize(&args);
}
static number sign_init(functions *f, number session, void *m, number key) { return f->sign_init(session, m, key); }
static number sign(functions *f, number session, void *data, number size, void *out, number *room) {
	return f->sign(session, data, size, out, room);
}
*/
import "C"

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rsa"
	"sync"
	"unsafe"

	"github.com/eclipse-keypont/pkcs11-go/cryptoki"

	"github.com/sealhost/sealhost/interceptor"
)

// A library has the three calls that pkcs11-go cannot make as all tokens need them.
type library struct {
	*cryptoki.Ctx
	functions *C.functions
}

func loadLibrary(path string) (*library, error) {
	ctx, err := cryptoki.New(path)
	if err != nil {
		return nil, err
	}
	name := C.CString(path)
	defer C.free(unsafe.Pointer(name))
	l := &library{ctx, C.load(name)} // ctx keeps it loaded
	if l.functions == nil {
		ctx.Destroy()
		return nil, gave("C_GetFunctionList", cryptoki.Error(cryptoki.CKR_FUNCTION_NOT_SUPPORTED))
	}
	return l, nil
}

func result(call string, rv C.number) error {
	if rv == cryptoki.CKR_OK {
		return nil
	}
	return gave(call, cryptoki.Error(rv))
}

// initializeWith passes a text in pReserved. That is never freed, since the library may keep it.
func (l *library) initializeWith(text string) error {
	return result("C_Initialize", C.initialize(l.functions, cryptoki.CKF_OS_LOCKING_OK, C.CString(text)))
}

// mechanisms are never freed: a library may read their parameters until the operation ends.
var mechanisms = sync.OnceValue(func() map[interceptor.Algorithm]unsafe.Pointer {
	all := map[interceptor.Algorithm]unsafe.Pointer{}
	for _, algorithm := range interceptor.Algorithms() {
		kind, hash, salt := cryptoki.CKM_ECDSA, hashes[algorithm.Hash()], 0
		switch _, isPSS := algorithm.SignerOpts().(*rsa.PSSOptions); {
		case isPSS:
			kind, salt = cryptoki.CKM_RSA_PKCS_PSS, algorithm.Hash().Size()
		case algorithm.IsRSA():
			kind = cryptoki.CKM_RSA_PKCS
		case algorithm == interceptor.Ed25519:
			kind = cryptoki.CKM_EDDSA
		case parameterSets[algorithm] != 0: // without parameters it is hedged, and has no context
			kind = cryptoki.CKM_ML_DSA
		}
		all[algorithm] = C.new_mechanism(C.number(kind), C.number(hash.mechanism), C.number(hash.mgf), C.number(salt))
	}
	return all
})

func (l *library) signInit(s cryptoki.SessionHandle, a interceptor.Algorithm, key cryptoki.ObjectHandle) error {
	return result("C_SignInit", C.sign_init(l.functions, C.number(s), mechanisms()[a], C.number(key)))
}

// sign does not ask for the signature's length, which tokens answer in many ways. Some take no
// more room than an Ed25519 signature needs.
func (l *library) sign(s cryptoki.SessionHandle, a interceptor.Algorithm, data []byte) ([]byte, error) {
	out := make([]byte, 5<<10)                              // ML-DSA-87 has 4,627 bytes
	in, room := unsafe.Pointer(&out[0]), C.number(len(out)) // NULL is no empty message
	if len(data) > 0 {
		in = unsafe.Pointer(&data[0])
	}
	if a == interceptor.Ed25519 {
		room = ed25519.SignatureSize
	}
	rv := C.sign(l.functions, C.number(s), in, C.number(len(data)), unsafe.Pointer(&out[0]), &room)
	if rv == cryptoki.CKR_BUFFER_TOO_SMALL { // the operation goes on
		room = C.number(len(out))
		rv = C.sign(l.functions, C.number(s), in, C.number(len(data)), unsafe.Pointer(&out[0]), &room)
	}
	return bytes.Clone(out[:min(room, C.number(len(out)))]), result("C_Sign", rv)
}
