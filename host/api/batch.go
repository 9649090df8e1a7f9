package api

import (
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/interceptor"
)

// MaxBatch is the most items that one request of [SignBatch] has.
const MaxBatch = 1024

// A BatchRequest is the request of [SignBatch].
type BatchRequest struct {
	// Identity is that of each item that names none.
	Identity string `json:"identity,omitzero"`
	Items    Items  `json:"items"`
}

// Items has each [SignRequest] as it was sent, so that a bad one does not spoil the others.
type Items []jsontext.Value

// ErrBatchSize is the error for a batch of too few items, or too many.
var ErrBatchSize = interceptor.Errorf(interceptor.Invalid, "items must be a list of 1 to 1,024")

// UnmarshalJSONFrom stops at the limit.
func (items *Items) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if open, err := dec.ReadToken(); err != nil || open.Kind() != '[' {
		return ErrBatchSize
	}
	for dec.PeekKind() != ']' {
		item, err := dec.ReadValue()
		if err != nil {
			return err
		} else if len(*items) == MaxBatch {
			return ErrBatchSize
		}
		*items = append(*items, item.Clone())
	}
	_, err := dec.ReadToken()
	return err
}

// A BatchAnswer has one for each item, in their order.
type BatchAnswer struct {
	Items []ItemAnswer `json:"items"`
}

// An ItemAnswer has the status and the members with which [Sign] would have answered.
type ItemAnswer struct {
	Status int `json:"status"`
	*Signature
	*Error
}
