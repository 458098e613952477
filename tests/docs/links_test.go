// Package docs checks that the links in the documentation, and the pages that the code names, lead somewhere.
package docs

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

var (
	codeBlock    = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	codeSpan     = regexp.MustCompile("`[^`\n]*`")
	link         = regexp.MustCompile(`\]\(([^)\s]+)[^)]*\)`)
	heading      = regexp.MustCompile(`(?m)^#+ +(.*)$`)
	notInAnchors = regexp.MustCompile(`[^\pL\pN _-]`)
	// A mention has no slash before it, which leaves out the URLs of other projects' docs.
	mention = regexp.MustCompile(`(?:^|[^\w/])(docs/[\w./-]+\.md(?:#[\w-]+)?)`)

	skippedDirs    = []string{".git", "bin", "dist", "tests/docs"}
	textExtensions = []string{".md", ".go", ".yaml", ".json", ".tpl", ".txt", ".sh"}
)

func TestLinksLeadSomewhere(t *testing.T) {
	for _, problem := range brokenLinks(t, os.DirFS("../..")) {
		t.Error(problem)
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	tree := fstest.MapFS{
		"README.md": {Data: []byte("[a](docs/a.md#a-nodes-limits) [b](docs/a.md#twice-1) [c](docs) [d](https://example.com/x.md)\n" +
			"`[e](in-code.md)` [f](gone.md) [g](docs/a.md#comment) [h](#nowhere)\n")},
		"docs/a.md": {Data: []byte("# A node's `limits`\n## Twice\n## Twice\n```sh\n# comment\n```\n[up](../README.md)\n")},
		"main.go":   {Data: []byte("// See docs/a.md, docs/gone.md and https://example.com/docs/other.md.\n")},
	}
	want := []string{
		"README.md: gone.md: no such file",
		"README.md: docs/a.md#comment: no such heading",
		"README.md: #nowhere: no such heading",
		"main.go: docs/gone.md: no such file",
	}
	if got := brokenLinks(t, tree); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// brokenLinks describes each Markdown link, and each page named in another kind of file, that leads nowhere.
func brokenLinks(t *testing.T, tree fs.FS) []string {
	t.Helper()
	var problems []string
	for _, file := range textFiles(t, tree) {
		text := read(t, tree, file)
		dir, pattern := ".", mention
		if path.Ext(file) == ".md" {
			dir, pattern = path.Dir(file), link
			text = codeSpan.ReplaceAllString(codeBlock.ReplaceAllString(text, ""), "")
		}
		for _, match := range pattern.FindAllStringSubmatch(text, -1) {
			target := match[1]
			if strings.Contains(target, ":") {
				continue // a URL
			}
			name, anchor, _ := strings.Cut(target, "#")
			page := file
			if name != "" {
				page = path.Join(dir, name)
			}
			if _, err := fs.Stat(tree, page); err != nil {
				problems = append(problems, fmt.Sprintf("%s: %s: no such file", file, target))
			} else if anchor != "" && !slices.Contains(anchors(read(t, tree, page)), anchor) {
				problems = append(problems, fmt.Sprintf("%s: %s: no such heading", file, target))
			}
		}
	}
	return problems
}

// anchors returns the anchors that GitHub gives a page's headings. A repeated heading gets -1, -2 and so on.
func anchors(page string) []string {
	var result []string
	seen := map[string]int{}
	for _, match := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		anchor := strings.ReplaceAll(notInAnchors.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
		repeats := seen[anchor]
		seen[anchor]++
		if repeats > 0 {
			anchor = fmt.Sprintf("%s-%d", anchor, repeats)
		}
		result = append(result, anchor)
	}
	return result
}

func textFiles(t *testing.T, tree fs.FS) []string {
	t.Helper()
	var files []string
	err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains(skippedDirs, name):
			return fs.SkipDir
		case entry.Type().IsRegular() && slices.Contains(textExtensions, path.Ext(name)):
			files = append(files, name)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Contains(files, "README.md") {
		t.Fatal("README.md was not found, so the test is looking in the wrong directory")
	}
	return files
}

func read(t *testing.T, tree fs.FS, name string) string {
	t.Helper()
	content, err := fs.ReadFile(tree, name)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}
