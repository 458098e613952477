package libs

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
)

// root reads a driver root. Its methods take paths as a process confined to
// that root would write them, and no link leads out of it.
type root struct {
	local  string // the root as this process sees it
	onHost string // the root as the host sees it
	watch  *watch
}

// file is a regular file, with every link on the way to it resolved.
type file struct {
	path   string // within the driver root
	local  string
	onHost string
	mode   fs.FileMode
}

func openRoot(hostRoot, driverRoot string, w *watch) (root, error) {
	local, err := securejoin.SecureJoinVFS(hostRoot, driverRoot, w)
	if err != nil {
		return root{}, err
	}
	onHost, err := filepath.Rel(hostRoot, local)
	return root{local: local, onHost: path.Join("/", onHost), watch: w}, err
}

func (r root) file(name string) (file, error) {
	local, err := securejoin.SecureJoinVFS(r.local, name, r.watch)
	if err != nil {
		return file{}, err
	}
	info, err := os.Lstat(local)
	if err != nil {
		return file{}, err
	}
	if !info.Mode().IsRegular() {
		return file{}, fmt.Errorf("%s is not a regular file", local)
	}
	rel, err := filepath.Rel(r.local, local)
	return file{path: path.Join("/", rel), local: local, onHost: path.Join(r.onHost, rel), mode: info.Mode()}, err
}

// list returns the sorted names in dir, or none if dir cannot be read.
func (r root) list(dir string) []string {
	local, err := securejoin.SecureJoinVFS(r.local, dir, r.watch)
	if err != nil {
		return nil
	}
	r.watch.entries(local)
	entries, err := os.ReadDir(local)
	r.watch.failed(err)
	var names []string
	for _, entry := range entries {
		if !temporary.MatchString(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	return names
}

// config returns the words on each line of f, without comments and empty lines.
func (r root) config(f file) [][]string {
	text, err := os.ReadFile(f.local)
	r.watch.failed(err)
	var lines [][]string
	for line := range strings.Lines(string(text)) {
		line, _, _ = strings.Cut(line, "#")
		if words := strings.Fields(line); len(words) > 0 {
			lines = append(lines, words)
		}
	}
	return lines
}

// loaderDirs returns the directories that an ld.so.conf names, in order. seen has the files that have been read,
// which ends a cycle of includes.
func (r root) loaderDirs(name string, seen map[string]bool) []string {
	conf, err := r.file(name)
	if err != nil || seen[conf.path] {
		return nil
	}
	seen[conf.path] = true
	var dirs []string
	for _, words := range r.config(conf) {
		if path.IsAbs(words[0]) {
			dirs = append(dirs, path.Clean(strings.Join(words, " ")))
		}
		if words[0] != "include" {
			continue
		}
		for _, pattern := range words[1:] {
			if !path.IsAbs(pattern) {
				pattern = path.Join(path.Dir(name), pattern)
			}
			dir, glob := path.Split(pattern)
			for _, entry := range r.list(dir) {
				if ok, _ := path.Match(glob, entry); ok {
					dirs = append(dirs, r.loaderDirs(dir+entry, seen)...)
				}
			}
		}
	}
	return dirs
}
