package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"maps"
	"slices"
	"time"
)

// files maps paths to contents.
type files map[string][]byte

// pack returns a compressed tar archive that holds nothing of this machine or moment.
func (f files) pack(executables ...string) ([]byte, error) {
	var archive bytes.Buffer
	compressed := gzip.NewWriter(&archive)
	w := tar.NewWriter(compressed)
	for _, name := range slices.Sorted(maps.Keys(f)) {
		// Not the epoch itself, at which GNU tar warns of an implausible time.
		header := tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644, Size: int64(len(f[name])), ModTime: time.Unix(24*60*60, 0)}
		if slices.Contains(executables, name) {
			header.Mode = 0o755
		}
		if err := w.WriteHeader(&header); err != nil {
			return nil, err
		}
		if _, err := w.Write(f[name]); err != nil {
			return nil, err
		}
	}
	err := errors.Join(w.Close(), compressed.Close())
	return archive.Bytes(), err
}
