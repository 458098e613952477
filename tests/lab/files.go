package lab

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
)

func writeJSON[T any](path string, value T) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return renameio.WriteFile(path, data, 0o644)
}

func readJSON[T any](path string, value *T) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, value); err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	return nil
}

func writeFile(path string, data []byte, mode os.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, data, mode)
}

func copyProgram(from, to string) error {
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return writeFile(to, data, 0o755)
}

// withLogs adds the ends of some logs to an error, since a failed Up removes them.
func withLogs(err error, paths ...string) error {
	if err == nil {
		return nil
	}
	const lineCount, lineLength = 8, 400
	var text strings.Builder
	for _, path := range paths {
		data, _ := os.ReadFile(path)
		if len(data) == 0 {
			continue
		}
		fmt.Fprintf(&text, "\nEnd of %s:", filepath.Base(path))
		lines := strings.Split(strings.TrimSpace(string(data)), "\n")
		for _, line := range lines[max(0, len(lines)-lineCount):] {
			text.WriteString("\n  " + line[:min(len(line), lineLength)])
		}
	}
	return fmt.Errorf("%w%s", err, &text)
}
