package libs

import (
	"debug/elf"
	"regexp"
	"slices"
)

const (
	// vendorDir is where the vendor's operator puts the libraries.
	vendorDir = "/usr/local/lib/rbln"
	// toolDir is on the PATH of every image.
	toolDir = "/usr/bin"
	// verbsConfigDir tells libibverbs which plugins to load.
	verbsConfigDir = "/etc/libibverbs.d"
)

var (
	tools          = []string{"rbln-smi", "rbln-stat", "rblnBandwidthLatencyTest"}
	toolSearchDirs = []string{"/usr/bin", "/usr/local/bin"}

	driverLibrary = regexp.MustCompile(`^librbln-.*\.so`)
	verbsPlugin   = regexp.MustCompile(`^lib(.+?)(-rdmav\d+)?\.so`)
	// temporary matches a package manager's temporary files, which would be gone before a container starts.
	temporary = regexp.MustCompile(`\.dpkg-|;`)
	// runtimeLibrary matches glibc and the C++ runtime. They are never mounted, because they must match the image's
	// own loader and programs.
	runtimeLibrary = regexp.MustCompile(`^(ld-linux.*|libnss_.*|` +
		`lib(c|m|mvec|dl|rt|pthread|util|resolv|anl|BrokenLocale|thread_db|` +
		`gcc_s|stdc\+\+|c\+\+|c\+\+abi))\.so|^libnsl\.so\.1$`)

	// driverDirs receive the driver's own libraries. Debian's loader falls back
	// on /usr/lib and RHEL's on /usr/lib64. Naming only paths below /usr keeps
	// a merged-/usr image from getting two mounts on one file.
	driverDirs = []string{"/usr/lib", "/usr/lib64", vendorDir}
)

// architecture is what differs between processors.
type architecture struct {
	machine elf.Machine
	// triplet names Debian's library directories.
	triplet string
	// lib64Subdirs are searched by a RHEL-style loader after its cache: tls up
	// to glibc 2.36, glibc-hwcaps from 2.33.
	lib64Subdirs []string
}

var architectures = map[string]architecture{
	"amd64": {elf.EM_X86_64, "x86_64-linux-gnu", []string{"/usr/lib64/tls", "/usr/lib64/glibc-hwcaps/x86-64-v2"}},
	"arm64": {elf.EM_AARCH64, "aarch64-linux-gnu", []string{"/usr/lib64/tls"}},
}

// searchDirs are where a driver root keeps libraries, besides the directories
// that its ld.so.conf names.
func (a architecture) searchDirs() []string {
	return []string{
		"/usr/lib64", "/usr/lib/" + a.triplet, "/usr/lib", "/usr/local/lib", "/usr/local/lib64",
		"/lib", "/lib64", "/lib/" + a.triplet,
	}
}

// fallbackDirs receive libraries that an image may have too. They leave out
// /usr/lib64 and /usr/lib/<triplet>, where a mount would cover the image's
// copy, and the loader reaches them only when its cache has no such library.
func (a architecture) fallbackDirs() []string {
	return slices.Concat([]string{"/usr/lib", vendorDir}, a.lib64Subdirs)
}
