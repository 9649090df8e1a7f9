package pkcs11

import (
	"github.com/eclipse-keypont/pkcs11-go/cryptoki"
)

const findBatch = 64

// attributes are an object's values by type. One that the token withholds is nil.
type attributes map[uint][]byte

func (a attributes) isTrue(kind uint) bool  { return len(a[kind]) > 0 && a[kind][0] != 0 }
func (a attributes) isFalse(kind uint) bool { return len(a[kind]) > 0 && a[kind][0] == 0 }

// selector returns the template for a label and an ID, either of which may be empty.
func selector(label, id string) []*cryptoki.Attribute {
	var template []*cryptoki.Attribute
	if label != "" {
		template = append(template, cryptoki.NewAttribute(cryptoki.CKA_LABEL, label))
	}
	if id != "" {
		template = append(template, cryptoki.NewAttribute(cryptoki.CKA_ID, id))
	}
	return template
}

// search lists the objects of a class. It needs c.searching.
func (c *conn) search(class uint, label, id string) ([]cryptoki.ObjectHandle, error) {
	err := c.lib.FindObjectsInit(c.session,
		append(selector(label, id), cryptoki.NewAttribute(cryptoki.CKA_CLASS, class)))
	if err != nil {
		return nil, explain(gave("C_FindObjectsInit", err), "looking for a key")
	}
	defer func() { _ = c.lib.FindObjectsFinal(c.session) }() // a failure shows in the next search
	var found []cryptoki.ObjectHandle
	for {
		batch, err := c.lib.FindObjects(c.session, findBatch)
		if err != nil {
			return nil, explain(gave("C_FindObjects", err), "looking for a key")
		}
		if len(batch) == 0 {
			return found, nil
		}
		found = append(found, batch...)
	}
}

// read returns those of an object's attributes that it has. It needs c.searching.
func (c *conn) read(object cryptoki.ObjectHandle, kinds ...uint) (attributes, error) {
	// One at a time: some tokens answer nothing if they lack one of those asked for.
	values := attributes{}
	for _, kind := range kinds {
		got, err := c.lib.GetAttributeValue(c.session, object, []*cryptoki.Attribute{{Type: kind}})
		if rv := code(err); rv == cryptoki.CKR_ATTRIBUTE_TYPE_INVALID || rv == cryptoki.CKR_ATTRIBUTE_SENSITIVE {
			continue
		} else if err != nil {
			return nil, explain(gave("C_GetAttributeValue", err), "reading %s", cryptoki.AttributeName(kind))
		}
		values[kind] = got[0].Value
	}
	return values, nil
}
