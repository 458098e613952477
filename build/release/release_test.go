package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"debug/elf"
	"debug/macho"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// enterModule moves to a new module with the real chart and a plugin that is quick to compile.
func enterModule(t *testing.T) {
	t.Helper()
	dir := t.TempDir()
	must(t, os.CopyFS(filepath.Join(dir, "chart"), os.DirFS("../../chart")))
	t.Chdir(dir)
	must(t, errors.Join(os.Mkdir("docs", 0o755), os.Mkdir("demo", 0o755)))
	must(t, os.MkdirAll("cmd/"+plugin, 0o755))
	for name, content := range map[string]string{
		"go.mod": "module rbln-npu-operator\ngo 1.26\n", "LICENSE": "terms", "cmd/" + plugin + "/main.go": "package main\nfunc main() {}\n",
		"README.md": "start", "CHANGELOG.md": "changes", "docs/page.txt": "page",
	} {
		must(t, os.WriteFile(name, []byte(content), 0o644))
	}
}

func unpack(t *testing.T, name string) files {
	t.Helper()
	data, err := os.ReadFile("dist/release/" + name)
	must(t, err)
	plain, err := gzip.NewReader(bytes.NewReader(data))
	must(t, err)
	content := files{}
	for r := tar.NewReader(plain); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return content
		}
		must(t, err)
		if executable := header.Mode&0o111 != 0; executable != (header.Name == plugin) {
			t.Errorf("%s has the mode %o", header.Name, header.Mode)
		}
		content[header.Name], err = io.ReadAll(r)
		must(t, err)
	}
}

func TestReleaseHasEveryPlatformAndItsChecksums(t *testing.T) {
	enterModule(t)
	must(t, run(t.Context(), "example.com/old:v0.9.0", "", "linux/amd64", "", "dist"))
	must(t, run(t.Context(), "example.com:5000/npu/operator:v1.10.0", "", "", "", "dist"))
	for platform, want := range map[string]string{
		"linux_amd64": "EM_X86_64", "linux_arm64": "EM_AARCH64", "darwin_amd64": "CpuAmd64", "darwin_arm64": "CpuArm64",
	} {
		program, got := bytes.NewReader(unpack(t, "kubectl-rbln_v1.10.0_"+platform+".tar.gz")[plugin]), ""
		if file, err := elf.NewFile(program); err == nil {
			got = file.Machine.String()
		} else if file, err := macho.NewFile(program); err == nil {
			got = file.Cpu.String()
		}
		if got != want {
			t.Errorf("the plugin for %s is for %q", platform, got)
		}
	}
	written, err := os.ReadDir("dist/release")
	must(t, err)
	want := ""
	for _, file := range written[1:] { // the checksums come first
		data, err := os.ReadFile("dist/release/" + file.Name())
		must(t, err)
		want += fmt.Sprintf("%x  %s\n", sha256.Sum256(data), file.Name())
	}
	if got, err := os.ReadFile("dist/release/SHA256SUMS"); err != nil || string(got) != want || len(written) != 8 {
		t.Errorf("SHA256SUMS is\n%s(%v), want seven files:\n%s", got, err, want)
	}
}

func TestChartNamesTheImage(t *testing.T) {
	enterModule(t)
	for _, tc := range []struct{ image, version, chart, registry, tag string }{
		{"example.com:5000/npu/operator:v1.10.0", "", "1.10.0", "example.com:5000", "v1.10.0"},
		{"npu/operator:1.10", "", "0.0.0-tag-1-10", "docker.io", "1.10"},
		{"example.com/npu/operator:abc123", "2.0.0-rc.1", "2.0.0-rc.1", "example.com", "abc123"},
	} {
		must(t, run(t.Context(), tc.image, tc.version, "linux/amd64", "", "dist"))
		chart := unpack(t, chartName+"-"+tc.chart+".tgz")
		for file, texts := range map[string][]string{
			"Chart.yaml":     {fmt.Sprintf("\nversion: %q", tc.chart)},
			"values.yaml":    {fmt.Sprintf("registry: %q", tc.registry), `repository: "npu/operator"`, fmt.Sprintf("tag: %q", tc.tag), "# Controller pods."},
			"generated.json": {fmt.Sprintf(`"registry":%q,"repository":"npu/operator","tag":%q`, tc.registry, tc.tag)},
		} {
			for _, text := range texts {
				if !bytes.Contains(chart[chartName+"/"+file], []byte(text)) {
					t.Errorf("for %s, %s lacks %s", tc.image, file, text)
				}
			}
		}
		if chart[chartName+"/embed.go"] != nil || chart[chartName+"/templates/_helpers.tpl"] == nil {
			t.Error("the chart has Go code, or lacks its templates")
		}
	}
}

func TestBadInputLeavesNoRelease(t *testing.T) {
	enterModule(t)
	for _, tc := range []struct{ image, platforms, want string }{
		{"", "", "IMAGE is not set"},
		{"example.com/operator:v1.0.0", "Linux/AMD64, windows/amd64", `"windows/amd64": choose among`},
	} {
		if err := run(t.Context(), tc.image, "", tc.platforms, "", "dist"); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("IMAGE=%q PLATFORMS=%q: %v, want an error with %q", tc.image, tc.platforms, err, tc.want)
		}
	}
	if _, err := os.Stat("dist"); err == nil {
		t.Error("a refused release left files")
	}
}

func TestReleaseNeedsNoCheckout(t *testing.T) {
	enterModule(t)
	must(t, run(t.Context(), "example.com/operator:1.2.3", "", "linux/amd64", "https://example.com/1.2.3/", "dist"))
	if unpack(t, chartName+"-1.2.3.tgz")[chartName+"/README.md"] == nil {
		t.Error("the chart has no README")
	}
	if unpack(t, chartName+"-manual-1.2.3.tar.gz")[chartName+"-manual/docs/page.txt"] == nil {
		t.Error("the manual has no pages")
	}
	const name = "kubectl-rbln_1.2.3_linux_amd64.tar.gz"
	archive, archiveErr := os.ReadFile("dist/release/" + name)
	text, textErr := os.ReadFile("dist/release/" + krewFile)
	var manifest struct {
		Spec struct {
			Version   string
			Platforms []krewPlatform
		}
	}
	must(t, errors.Join(archiveErr, textErr, yaml.Unmarshal(text, &manifest)))
	got := manifest.Spec.Platforms[0]
	if manifest.Spec.Version != "v1.2.3" || got.URI != "https://example.com/1.2.3/"+name ||
		got.SHA256 != fmt.Sprintf("%x", sha256.Sum256(archive)) || unpack(t, name)[got.Bin] == nil {
		t.Errorf("the krew manifest does not describe the archive:\n%s", text)
	}
}
