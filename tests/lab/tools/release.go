package tools

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"time"
)

// downloadTimeout ends a stalled download. The largest file has about 120 MB.
const downloadTimeout = 30 * time.Minute

// release is a set of programs that somebody else has built.
type release struct {
	name      string
	conda     []string
	downloads []download
}

// download is one program, bare or in a .tar.gz, and its published SHA-256.
type download struct {
	program, url, checksums string
}

func (r release) fetch(ctx context.Context) (string, error) {
	return Cached(ctx, r.name, func(prefix string) error {
		if micromamba, err := exec.LookPath("micromamba"); err == nil {
			defer announce("Fetching " + r.name + " from conda-forge")()
			args := []string{"create", "--quiet", "--yes", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"}
			return Run(exec.CommandContext(ctx, micromamba, append(args, r.conda...)...))
		}
		bin := filepath.Join(prefix, "bin")
		if err := os.MkdirAll(bin, 0o755); err != nil {
			return err
		}
		for _, d := range r.downloads {
			if err := d.install(ctx, bin); err != nil {
				return fmt.Errorf("%w (with micromamba on PATH it comes from conda-forge instead)", err)
			}
		}
		return nil
	})
}

func (d download) install(ctx context.Context, bin string) error {
	defer announce("Downloading " + d.url)()
	sums, err := get(ctx, d.checksums)
	if err != nil {
		return err
	}
	want, ok := checksumOf(path.Base(d.url), string(sums))
	if !ok {
		return fmt.Errorf("%s has no SHA-256 for %s", d.checksums, path.Base(d.url))
	}
	data, err := get(ctx, d.url)
	if err != nil {
		return err
	}
	sum := sha256.Sum256(data)
	if got := hex.EncodeToString(sum[:]); !strings.EqualFold(got, want) {
		return fmt.Errorf("%s has SHA-256 %s, but %s is published", d.url, got, want)
	}
	if strings.HasSuffix(d.url, ".tar.gz") {
		if data, err = unpack(data, d.program); err != nil {
			return fmt.Errorf("unpack %s: %w", d.url, err)
		}
	}
	return os.WriteFile(filepath.Join(bin, d.program), data, 0o755)
}

func get(ctx context.Context, url string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("download %s: %s", url, response.Status)
	}
	data, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, fmt.Errorf("download %s: %w", url, err)
	}
	return data, nil
}

// checksumOf finds a file's hash in sha256sum's output. Kubernetes publishes the
// hash alone, and runc wraps its list in a PGP signature.
func checksumOf(file, sums string) (string, bool) {
	if fields := strings.Fields(sums); len(fields) == 1 {
		return fields[0], true
	}
	for line := range strings.Lines(sums) {
		if fields := strings.Fields(line); len(fields) == 2 && strings.TrimPrefix(fields[1], "*") == file {
			return fields[0], true
		}
	}
	return "", false
}

func unpack(archive []byte, program string) ([]byte, error) {
	plain, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		return nil, err
	}
	for files := tar.NewReader(plain); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return nil, fmt.Errorf("it holds no %s", program)
		}
		if err != nil {
			return nil, err
		}
		if header.Typeflag == tar.TypeReg && path.Base(header.Name) == program {
			return io.ReadAll(files)
		}
	}
}
