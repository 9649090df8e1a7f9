package certificate

// Message returns what the key of one of c's signatures signed.
func (c *Certificate) Message(s Signature) []byte { return message(s.Label, c.signed) }
