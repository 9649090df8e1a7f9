package theme

import (
	"strings"
	"testing"
)

func TestAPageGetsTheStylesUnescaped(t *testing.T) {
	var page strings.Builder
	if err := Template("<style>{{theme}}</style>")().Execute(&page, nil); err != nil {
		t.Fatal(err)
	}
	if want := "<style>" + CSS + "</style>"; page.String() != want {
		t.Errorf("got %s", &page)
	}
}
