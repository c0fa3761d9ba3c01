package ctl

import "github.com/spf13/cobra/doc"

// WriteManPages writes a page for each command to dir, which must exist. They are
// dated by SOURCE_DATE_EPOCH, if that is set.
func WriteManPages(dir, version string) error {
	root := rootCommand()
	root.DisableAutoGenTag = true
	return doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "midplane " + version, Manual: "midplane manual"}, dir)
}
