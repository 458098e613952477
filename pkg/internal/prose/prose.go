// Package prose shapes the text that people read in statuses, Events and terminals.
package prose

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// Shorten returns valid UTF-8 of at most limit bytes, which ends in three dots if it was cut.
func Shorten(text string, limit int) string {
	if len(text) > limit {
		text = text[:limit-3] + "..."
	}
	return strings.ToValidUTF8(text, "")
}

// Few returns the first items and, if there are more than most, an item that counts the rest.
func Few(items []string, most int) []string {
	if len(items) <= most {
		return items
	}
	return append(slices.Clip(items[:most]), fmt.Sprintf("and %d more", len(items)-most))
}

// Count gives a number with its noun, such as "1 node" or "2 nodes".
func Count(number int, noun string) string {
	if number != 1 {
		noun += "s"
	}
	return fmt.Sprint(number, " ", noun)
}

// Printable makes others' text fit for a terminal: one line, with no character that moves the cursor,
// starts an escape sequence or changes the direction of writing.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case !unicode.IsPrint(r):
			return unicode.ReplacementChar
		}
		return r
	}, text)
}
