package cluster

// Shorten cuts a text to at most length characters, of which the last three are then dots.
func Shorten(text string, length int) string {
	if len(text) <= length {
		return text
	}
	if runes := []rune(text); len(runes) > length {
		return string(runes[:length-3]) + "..."
	}
	return text
}
