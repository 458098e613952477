package libs

import (
	"debug/elf"
	"errors"
	"fmt"
	"path"
	"strings"
)

// object is an ELF file for this machine.
type object struct {
	file
	shared  bool
	sonames []string // at most one
	needed  []string
	// rpath also serves the dependencies' dependencies; runpath does not.
	rpath, runpath []string
}

// readObject reads f, which was reached through the directory dir.
func readObject(f file, dir string, machine elf.Machine) (o object, err error) {
	// debug/elf warns that it can panic on malformed input.
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("malformed ELF file: %v", p)
		}
	}()
	e, err := elf.Open(f.local)
	if err != nil {
		return object{}, fmt.Errorf("read as ELF: %w", err)
	}
	defer e.Close()
	if e.Machine != machine || e.Class != elf.ELFCLASS64 {
		return object{}, fmt.Errorf("built for %v (%v), not for this node", e.Machine, e.Class)
	}
	values := func(tag elf.DynTag) []string {
		v, tagErr := e.DynString(tag)
		err = errors.Join(err, tagErr)
		return v
	}
	o = object{file: f, shared: e.Type == elf.ET_DYN, sonames: values(elf.DT_SONAME), needed: values(elf.DT_NEEDED)}
	// $ORIGIN depends on whether the file is loaded through its link or not.
	origins := []string{dir, path.Dir(f.path)}
	o.runpath = expand(values(elf.DT_RUNPATH), origins)
	if len(o.runpath) == 0 {
		o.rpath = expand(values(elf.DT_RPATH), origins)
	}
	return o, err
}

// expand returns the absolute directories in search paths, for each origin.
func expand(searchPaths, origins []string) []string {
	var dirs []string
	for _, origin := range origins {
		replacer := strings.NewReplacer("$ORIGIN", origin, "${ORIGIN}", origin)
		for dir := range strings.SplitSeq(strings.Join(searchPaths, ":"), ":") {
			dir = replacer.Replace(dir)
			if path.IsAbs(dir) {
				dirs = append(dirs, dir)
			}
		}
	}
	return dirs
}
