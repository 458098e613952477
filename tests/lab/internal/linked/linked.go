// Package linked finds what a program needs to run in another root.
package linked

import (
	"context"
	"debug/elf"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// Libraries returns the paths of a program's loader and shared libraries, as the
// loader asks for them. A static program has none.
func Libraries(ctx context.Context, program string) ([]string, error) {
	file, err := elf.Open(program)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", program, err)
	}
	defer func() { _ = file.Close() }()
	if !slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return nil, nil
	}
	cmd := exec.CommandContext(ctx, "ldd", program)
	cmd.Env = []string{} // The other root has no LD_LIBRARY_PATH either.
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", cmd, err)
	}
	var paths []string
	for line := range strings.Lines(string(out)) {
		// A line is "NAME => PATH (ADDRESS)" or, for the loader, "PATH (ADDRESS)".
		line, _, _ = strings.Cut(strings.TrimSpace(line), " (0x")
		for path := range strings.SplitSeq(line, " => ") {
			if filepath.IsAbs(path) {
				paths = append(paths, filepath.Clean(path))
			}
		}
	}
	return paths, nil
}

// MergedDirs are the top directories that today's distributions link into /usr.
var MergedDirs = []string{"bin", "sbin", "lib", "lib64"}
