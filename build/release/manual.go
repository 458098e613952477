package main

import (
	"io/fs"
	"os"
	"path"
)

// manualSources are the pages, and the files that they tell a user to apply or load.
var manualSources = []string{"README.md", "CHANGELOG.md", "LICENSE", "docs", "demo", "chart/files"}

// packManual packs the documentation for those who have the release and no checkout.
func packManual() ([]byte, error) {
	source, manual := os.DirFS("."), files{}
	for _, root := range manualSources {
		err := fs.WalkDir(source, root, func(file string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				manual[path.Join(chartName+"-manual", file)], err = fs.ReadFile(source, file)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return manual.pack()
}
