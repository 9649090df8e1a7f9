package interceptor

import "context"

// A Sink is the second plugin service: write-once storage that the host
// mirrors its audit chain to. It may also be a [Configurer].
//
// Names are made of ASCII letters, digits, '.', '-', '_' and '/'. The host
// gives them meaning; a sink only stores them.
type Sink interface {
	// Put returns once the object is durable and cannot be changed. It never
	// replaces one: the same bytes again are a success, and other bytes under
	// the same name are an error of kind [Invalid].
	Put(ctx context.Context, req *PutRequest) error
	// List returns a page of every version of every object under a prefix,
	// those hidden by a later version or by a deletion included. The versions
	// of one name come newest first.
	List(ctx context.Context, req *ListRequest) (*Listing, error)
	// Get returns the bytes of one version.
	Get(ctx context.Context, req *GetRequest) ([]byte, error)
}

// A PutRequest stores one object of at most [MaxMessage] bytes.
type PutRequest struct {
	Name string
	Data []byte
}

// A ListRequest asks for one page of a listing.
type ListRequest struct {
	Prefix string
	// Cursor is empty at first, and then the Next of the page before.
	Cursor string
}

// A Listing is one page of objects.
type Listing struct {
	Objects []Object
	// Next is empty on the last page.
	Next string
}

// An Object is one version of a stored name.
type Object struct {
	Name    string
	Version string
	// Deleted marks a version that records a deletion and has no bytes.
	Deleted bool
}

// A GetRequest names one version of an object, as a [Listing] gave it.
type GetRequest struct {
	Name    string
	Version string
}
