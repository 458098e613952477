package libs

import (
	"fmt"
	"maps"
	"path"
	"slices"
)

// Place returns the mounts for files that the vendor's CDI spec lists. A library is put where the loader looks,
// under its own name, its soname and the names that aliases has for it, which does the work of that spec's hooks. A
// tool goes on the PATH, and any other file stays where it is listed.
func (f *Finder) Place(listed []Mount, aliases map[string][]string) ([]Mount, error) {
	r, err := openRoot(f.hostRoot, "/", newWatch(f.trustedUntil()))
	if err != nil {
		return nil, err
	}
	s := &scan{root: r, arch: f.arch, libraries: map[string]bool{}, mounts: map[string]string{}}
	found := false
	for _, mount := range listed {
		file, err := r.file(mount.HostPath)
		if err != nil {
			return nil, fmt.Errorf("%s is listed for containers: %w", mount.HostPath, err)
		}
		name := path.Base(mount.ContainerPath)
		if slices.Contains(tools, name) {
			s.mounts[path.Join(toolDir, name)] = file.onHost
			continue
		}
		library, err := s.library(path.Dir(mount.HostPath), path.Base(mount.HostPath))
		if err != nil {
			// The file is not a shared library, so the loader does not need to find it.
			s.mounts[mount.ContainerPath] = file.onHost
			continue
		}
		found = found || driverLibrary.MatchString(name)
		for _, alias := range slices.Concat([]string{name}, library.sonames, aliases[name]) {
			s.place(library, path.Base(alias))
		}
	}
	if !found {
		return nil, errNoLibrary
	}
	var mounts []Mount
	for _, containerPath := range slices.Sorted(maps.Keys(s.mounts)) {
		mounts = append(mounts, Mount{HostPath: s.mounts[containerPath], ContainerPath: containerPath})
	}
	return mounts, nil
}
