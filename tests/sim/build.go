package sim

import (
	"cmp"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
)

// MLVersion is what rbln_ml_version() of librbln-ml.so.1 returns. The text
// comes from libnpudep.so.2, so the call works only if that was found too.
const MLVersion = "rbln-ml 1.0.0 (simulated)"

// sources are embedded so that rbln-smi can be built from any working directory.
//
//go:embed internal
var sources embed.FS

type library struct {
	file, soname string
	// needs names the files that this one links against.
	needs        []string
	absoluteLink bool
	source       string
}

// libraries come after what they need.
var libraries = []library{
	{file: "libnpudep.so.2.1.0", soname: "libnpudep.so.2",
		source: `const char *npudep_text(void) { return "` + MLVersion + `"; }`},
	{file: "libibverbs.so.1.14.39.0", soname: "libibverbs.so.1",
		source: `int ibv_fork_init(void) { return 0; }`},
	{file: "libmlx5.so.1.22.39.0", soname: "libmlx5.so.1", needs: []string{"libibverbs.so.1.14.39.0"},
		source: `int ibv_fork_init(void); int mlx5dv_is_supported(void) { return ibv_fork_init(); }`},
	{file: "librbln-thunk.so.1.0.0", soname: "librbln-thunk.so.1", absoluteLink: true,
		source: "#include <fcntl.h>\n" + `int rbln_thunk_open(void) { return open("/dev/rsd0", O_RDWR); }`},
	{file: "librbln-ml.so.1.0.0", soname: "librbln-ml.so.1", needs: []string{"libnpudep.so.2.1.0"},
		source: `const char *npudep_text(void); const char *rbln_ml_version(void) { return npudep_text(); }`},
	{file: "librbln-ccl.so.1.0.0", soname: "librbln-ccl.so.1", needs: []string{"librbln-thunk.so.1.0.0", "libibverbs.so.1.14.39.0"},
		source: `int ibv_fork_init(void), rbln_thunk_open(void); int rbln_ccl_init(void) { return ibv_fork_init() + rbln_thunk_open(); }`},
}

// BuiltDir returns the cache entry that holds rbln-smi and the libraries. A machine that has a copy compiles nothing.
func BuiltDir() (string, error) { return artifacts() }

// artifacts returns the cache directory that holds rbln-smi and the libraries.
var artifacts = sync.OnceValues(func() (string, error) {
	hash := sha256.New()
	_, _ = fmt.Fprint(hash, runtime.Version(), runtime.GOARCH, libraries)
	err := fs.WalkDir(sources, ".", func(path string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		data, err := sources.ReadFile(path)
		_, _ = fmt.Fprintf(hash, "%s %d %s", path, len(data), data)
		return err
	})
	if err != nil {
		return "", err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "rbln-npu-operator", "sim", fmt.Sprintf("%x", hash.Sum(nil)[:12]))
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return "", err
	}
	work, err := os.MkdirTemp(filepath.Dir(dir), "build-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(work) }()
	if err := build(work); err != nil {
		return "", err
	}
	// Another process may have finished the same build first.
	if err := os.Rename(filepath.Join(work, "out"), dir); err != nil && !os.IsExist(err) {
		return "", err
	}
	return dir, nil
})

// build leaves its results in work/out.
func build(work string) error {
	if err := os.CopyFS(filepath.Join(work, "tests/sim"), sources); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(work, "go.mod"), []byte("module rbln-npu-operator\n\ngo 1.26.0\n"), 0o644); err != nil {
		return err
	}
	cmd := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", "out/rbln-smi", "./tests/sim/internal/rbln-smi")
	cmd.Dir = work
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0", "GOWORK=off", "GOOS=linux", "GOARCH="+runtime.GOARCH)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build rbln-smi, which needs the Go toolchain: %w\n%s", err, out)
	}
	for _, lib := range libraries {
		args := append([]string{"-shared", "-fPIC", "-Wl,--no-as-needed,-soname," + lib.soname, "-o", lib.file, "-xc", "-", "-xnone"}, lib.needs...)
		cmd := exec.Command(cmp.Or(os.Getenv("CC"), "cc"), args...)
		cmd.Dir = filepath.Join(work, "out")
		cmd.Stdin = strings.NewReader(lib.source + "\n")
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("build %s, which needs a C compiler: %w\n%s", lib.file, err, out)
		}
	}
	return nil
}
