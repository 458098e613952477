package prose

import (
	"slices"
	"testing"
)

func TestShortenCountsBytesAndSplitsNoCharacter(t *testing.T) {
	for text, want := range map[string]string{"1234567": "1234567", "12345678": "1234...", "가나다": "가...", "a\xffb": "ab"} {
		if got := Shorten(text, 7); got != want {
			t.Errorf("Shorten(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestFewLeavesItsArgumentAlone(t *testing.T) {
	items := []string{"a", "b", "c"}
	if got := Few(items, 1); !slices.Equal(got, []string{"a", "and 2 more"}) || !slices.Equal(Few(items, 3), []string{"a", "b", "c"}) {
		t.Errorf("got %q, and the items are %q", got, items)
	}
}
