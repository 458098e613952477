package libs

import (
	"fmt"
	"maps"
	"path"
	"slices"
)

// Place returns the mounts for files that someone else has chosen. Each stays where it is listed,
// and a library is also put where the loader looks, under its soname and the names that aliases has
// for its file. That does the work of the hooks which such a list comes with.
func (f *Finder) Place(listed []Mount, aliases map[string][]string) ([]Mount, error) {
	r, err := openRoot(f.hostRoot, "/", newWatch(f.settled()))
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
		if name := path.Base(mount.ContainerPath); slices.Contains(tools, name) {
			s.mounts[path.Join(toolDir, name)] = file.onHost
		} else if o, err := s.library(path.Dir(mount.HostPath), path.Base(mount.HostPath)); err != nil {
			s.mounts[mount.ContainerPath] = file.onHost
		} else {
			found = found || driverLibrary.MatchString(name)
			for _, name := range slices.Concat([]string{name}, o.sonames, aliases[name]) {
				s.place(o, path.Base(name))
			}
		}
	}
	if !found {
		return nil, errNone
	}
	var mounts []Mount
	for _, containerPath := range slices.Sorted(maps.Keys(s.mounts)) {
		mounts = append(mounts, Mount{HostPath: s.mounts[containerPath], ContainerPath: containerPath})
	}
	return mounts, nil
}
