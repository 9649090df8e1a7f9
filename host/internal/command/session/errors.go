package session

import "github.com/sealhost/sealhost/interceptor"

// ErrorText returns an error and its hint as lines that are safe on a terminal.
func ErrorText(err error) string {
	text := "sealhost: " + interceptor.Printable(err.Error())
	if hint := interceptor.HintOf(err); hint != "" {
		text += "\nhint: " + interceptor.Printable(hint)
	}
	return text
}
