package tools

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
)

// serve gives the test an empty cache, no micromamba, and a local download server.
func serve(t *testing.T, handler http.HandlerFunc) (url string) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("PATH", t.TempDir())
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// kubernetesSite serves programs whose content is their path, and their checksums.
func kubernetesSite(w http.ResponseWriter, r *http.Request) {
	if program, ok := strings.CutSuffix(r.URL.Path, ".sha256"); ok {
		_, _ = fmt.Fprintf(w, "%x", sha256.Sum256([]byte(program)))
		return
	}
	_, _ = io.WriteString(w, r.URL.Path)
}

func wantProgram(t *testing.T, path, content string) {
	t.Helper()
	got, err := os.ReadFile(path)
	if err != nil || string(got) != content {
		t.Fatalf("%s holds %q (%v), want %q", path, got, err, content)
	}
	if info, err := os.Stat(path); err != nil || info.Mode()&0o100 == 0 {
		t.Errorf("%s is not executable", path)
	}
}

const kubeletPath = "/release/v1.34.3/bin/linux/" + runtime.GOARCH + "/kubelet"

func TestConcurrentCallersDownloadOnce(t *testing.T) {
	var requests atomic.Int32
	r := kubernetesRelease(serve(t, func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		kubernetesSite(w, r)
	}), "1.34.3")
	var callers errgroup.Group
	for range 4 {
		callers.Go(func() error {
			dir, err := r.fetch(t.Context())
			if err == nil {
				_, err = os.Stat(filepath.Join(dir, "kubectl"))
			}
			return err
		})
	}
	if err := callers.Wait(); err != nil {
		t.Fatal(err)
	}
	dir, err := r.fetch(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	wantProgram(t, filepath.Join(dir, "kubelet"), kubeletPath)
	if got, want := int(requests.Load()), 2*len(r.downloads); got != want {
		t.Errorf("%d requests, want %d", got, want)
	}
}

func TestFailedDownloadIsNotCached(t *testing.T) {
	for want, fault := range map[string]struct {
		path    string
		handler http.HandlerFunc
	}{
		"is published":   {kubeletPath, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "other") }},
		"404 Not Found":  {kubeletPath, http.NotFound},
		"has no SHA-256": {kubeletPath + ".sha256", func(http.ResponseWriter, *http.Request) {}},
		"unexpected EOF": {kubeletPath, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "100") }},
	} {
		t.Run(want, func(t *testing.T) {
			var mended atomic.Bool
			r := kubernetesRelease(serve(t, func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == fault.path && !mended.Load() {
					fault.handler(w, r)
					return
				}
				kubernetesSite(w, r)
			}), "1.34.3")
			if _, err := r.fetch(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
				t.Fatalf("error = %v, want %q", err, want)
			}
			mended.Store(true)
			dir, err := r.fetch(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			wantProgram(t, filepath.Join(dir, "kubelet"), kubeletPath)
		})
	}
}

func TestKilledDownloadStartsAfresh(t *testing.T) {
	r := kubernetesRelease(serve(t, kubernetesSite), "1.34.3")
	cache, err := CacheDir()
	if err != nil {
		t.Fatal(err)
	}
	partial := filepath.Join(cache, r.name, "bin", "kubelet")
	if err := errors.Join(os.MkdirAll(filepath.Dir(partial), 0o755), os.WriteFile(partial, []byte("half"), 0o644)); err != nil {
		t.Fatal(err)
	}
	if _, err := r.fetch(t.Context()); err != nil {
		t.Fatal(err)
	}
	wantProgram(t, partial, kubeletPath)
}

func TestArchiveWithSignedChecksumList(t *testing.T) {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	files := tar.NewWriter(zipped)
	for _, name := range []string{"linux/README", "linux/helm"} {
		err := files.WriteHeader(&tar.Header{Name: name, Size: int64(len(name))})
		if _, err2 := io.WriteString(files, name); errors.Join(err, err2) != nil {
			t.Fatal(err, err2)
		}
	}
	if err := errors.Join(files.Close(), zipped.Close()); err != nil {
		t.Fatal(err)
	}
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/helm.tar.gz" {
			_, _ = w.Write(archive.Bytes())
			return
		}
		_, _ = fmt.Fprintf(w, "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA512\n\n%x  helm.tar.gz.asc\n%x  helm.tar.gz\r\n",
			sha256.Sum256(nil), sha256.Sum256(archive.Bytes()))
	})
	d := download{program: "helm", url: url + "/helm.tar.gz", checksums: url + "/sums"}
	path, err := fetchProgram(t.Context(), "helm", "1", d)
	if err != nil {
		t.Fatal(err)
	}
	wantProgram(t, path, "linux/helm")

	d.program = "other"
	if _, err := fetchProgram(t.Context(), "other", "1", d); err == nil || !strings.Contains(err.Error(), "holds no other") {
		t.Errorf("error = %v, want the missing program's name", err)
	}
}

func TestWaitingForALockCanBeCancelled(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	held, err := lock(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = held.Close() }()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := lock(ctx, path); !errors.Is(err, context.Canceled) {
		t.Errorf("error = %v, want cancellation", err)
	}
}

func TestKubernetesVersion(t *testing.T) {
	for _, text := range []string{"", "1.34", "latest", "../1.34.3"} {
		if _, err := parseKubernetes(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
	if v, err := parseKubernetes(" v1.34.3 "); err != nil || v.String() != "1.34.3" {
		t.Errorf("got %v, %v, want 1.34.3", v, err)
	}
}
