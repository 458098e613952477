package libs

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

// scan is one pass over a driver root. As with the loader, the first file
// found under a name keeps that name.
type scan struct {
	root root
	arch architecture
	// dirs are where libraries are looked for, in order.
	dirs []string

	// libraries has the names that already have a file.
	libraries map[string]bool
	// mounts maps each container path to its host path.
	mounts map[string]string
	// pending has the objects whose dependencies are still to be found.
	pending  []object
	problems []string
}

func find(hostRoot, driverRoot string, arch architecture, w *watch) (mounts []Mount, problems []string, err error) {
	r, err := openRoot(hostRoot, driverRoot, w)
	if err != nil {
		return nil, nil, fmt.Errorf("resolve driver root %s: %w", driverRoot, err)
	}
	s := &scan{root: r, arch: arch, libraries: map[string]bool{}, mounts: map[string]string{}}
	for _, dir := range slices.Concat(r.loaderDirs("/etc/ld.so.conf", map[string]bool{}), arch.searchDirs()) {
		if !slices.Contains(s.dirs, dir) {
			s.dirs = append(s.dirs, dir)
		}
	}

	s.addDriverLibraries()
	if len(s.mounts) == 0 {
		return nil, s.problems, fmt.Errorf("%w below %s (looked in %s): install the driver's user-space libraries",
			errNoLibrary, driverRoot, strings.Join(s.dirs, ", "))
	}
	s.addTools()
	s.addVerbsPlugins()
	// addDependencies appends to pending, so a range loop would miss the dependencies' own dependencies.
	for i := 0; i < len(s.pending); i++ {
		s.addDependencies(s.pending[i])
	}

	for _, containerPath := range slices.Sorted(maps.Keys(s.mounts)) {
		mounts = append(mounts, Mount{HostPath: s.mounts[containerPath], ContainerPath: containerPath})
	}
	return mounts, s.problems, nil
}

func (s *scan) addDriverLibraries() {
	var found []object
	for _, dir := range s.dirs {
		for _, name := range s.root.list(dir) {
			if !driverLibrary.MatchString(name) {
				continue
			}
			if o, ok := s.addLibrary(dir, name); ok {
				found = append(found, o)
			}
		}
	}
	// The names on disk came first, because a link says which of two versions
	// is in use. Where there is none, the newest gets the soname, as it would
	// from ldconfig.
	slices.SortStableFunc(found, func(a, b object) int {
		return compareVersions(path.Base(b.path), path.Base(a.path))
	})
	for _, o := range found {
		for _, name := range append([]string{path.Base(o.path)}, o.sonames...) {
			if name == path.Base(name) && strings.Contains(name, ".so") {
				s.place(o, name)
			}
		}
	}
}

// compareVersions orders file names so that lib.so.1.10 follows lib.so.1.9.
func compareVersions(a, b string) int {
	return slices.CompareFunc(strings.Split(a, "."), strings.Split(b, "."), func(a, b string) int {
		return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
	})
}

func (s *scan) addTools() {
	for _, name := range tools {
		for _, dir := range toolSearchDirs {
			f, err := s.root.file(path.Join(dir, name))
			if err != nil || f.mode&0o111 == 0 {
				continue
			}
			s.mounts[path.Join(toolDir, name)] = f.onHost
			// A tool may be a script, which has no dependencies to read.
			o, err := readObject(f, dir, s.arch.machine)
			s.root.watch.failed(err)
			if err == nil {
				s.pending = append(s.pending, o)
			}
			break
		}
	}
}

// addVerbsPlugins places the plugins like dependencies. libibverbs tries its
// own plugin directory and then asks the loader, so an image's plugins win.
func (s *scan) addVerbsPlugins() {
	drivers := map[string]bool{}
	for _, dir := range s.dirs {
		dir = path.Join(dir, "libibverbs")
		for _, name := range s.root.list(dir) {
			if match := verbsPlugin.FindStringSubmatch(name); match != nil {
				if _, ok := s.addLibrary(dir, name); ok {
					drivers[match[1]] = true
				}
			}
		}
	}
	// libibverbs warns about each configured plugin that it cannot load.
	namesPlugin := func(words []string) bool { return len(words) > 1 && words[0] == "driver" && drivers[words[1]] }
	for _, name := range s.root.list(verbsConfigDir) {
		name = path.Join(verbsConfigDir, name)
		f, err := s.root.file(name)
		if err == nil && slices.ContainsFunc(s.root.config(f), namesPlugin) {
			s.mounts[name] = f.onHost
		}
	}
}

// addDependencies gives each dependency only the name that it is needed by:
// a libz.so from the host would change what the image's compiler links with.
func (s *scan) addDependencies(o object) {
	dirs := slices.Concat(o.rpath, o.runpath, s.dirs)
	for _, name := range o.needed {
		if s.libraries[name] || runtimeLibrary.MatchString(path.Base(name)) {
			continue
		}
		dependency, ok := s.search(dirs, name)
		if !ok {
			s.problems = append(s.problems, fmt.Sprintf("%s needs %s, which was not found", o.path, name))
			continue
		}
		dependency.rpath = slices.Concat(dependency.rpath, o.rpath)
		s.place(dependency, name)
		s.pending = append(s.pending, dependency)
	}
}

// search returns the first usable library of that name in dirs.
func (s *scan) search(dirs []string, name string) (object, bool) {
	if name != path.Base(name) {
		// The loader does not search for a name that has a directory in it.
		return object{}, false
	}
	for _, dir := range dirs {
		if o, err := s.library(dir, name); err == nil {
			return o, true
		}
	}
	return object{}, false
}

// addLibrary places a listed library, unless it is unusable or its name is taken.
func (s *scan) addLibrary(dir, name string) (object, bool) {
	if s.libraries[name] {
		return object{}, false
	}
	o, err := s.library(dir, name)
	if err != nil {
		s.problems = append(s.problems, fmt.Sprintf("%s: %v", path.Join(dir, name), err))
		return object{}, false
	}
	s.place(o, name)
	s.pending = append(s.pending, o)
	return o, true
}

func (s *scan) library(dir, name string) (object, error) {
	// The path is joined by hand, because path.Join would drop a ".." that follows a link.
	f, err := s.root.file(dir + "/" + name)
	if err != nil {
		return object{}, err
	}
	o, err := readObject(f, dir, s.arch.machine)
	s.root.watch.failed(err)
	if err == nil && !o.shared {
		err = errors.New("not a shared object")
	}
	return o, err
}

// place mounts o under name, unless the name is taken.
func (s *scan) place(o object, name string) {
	if s.libraries[name] || runtimeLibrary.MatchString(name) {
		return
	}
	s.libraries[name] = true
	dirs := s.arch.fallbackDirs()
	if driverLibrary.MatchString(name) {
		dirs = driverDirs
	}
	for _, dir := range dirs {
		s.mounts[path.Join(dir, name)] = o.onHost
	}
}
