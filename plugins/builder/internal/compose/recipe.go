// Package compose writes and compiles the main package of a custom build.
package compose

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/klamm/klamm/internal/configtype"
	"github.com/klamm/klamm/internal/properties"
)

// A Recipe says what to build. Its paths are relative to the working folder.
type Recipe struct {
	Source        string
	With, Without []string
	Output, Dir   string
}

// ReadManifest reads a recipe whose paths are relative to its file.
func ReadManifest(file string) (r Recipe, _ error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return r, err
	}
	keys, err := properties.ParseMap(text)
	if err != nil {
		return r, err
	}
	beside := func(path string) string {
		if path == "" || filepath.IsAbs(path) || isURL(path) {
			return path
		}
		return filepath.Join(filepath.Dir(file), path)
	}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		switch value := strings.TrimSpace(keys[key]); key {
		case "source":
			r.Source = beside(value)
		case "output":
			r.Output = beside(value)
		case "dir":
			r.Dir = beside(value)
		case "without":
			r.Without = configtype.Split(value)
		case "with":
			for _, item := range configtype.Split(value) {
				if pkg, path, local := strings.Cut(item, "="); local {
					item = pkg + "=" + beside(path)
				}
				r.With = append(r.With, item)
			}
		default:
			return r, fmt.Errorf("the key %.100q is unknown: a manifest has source, with, without, output and dir", key)
		}
	}
	return r, nil
}

// scpLike is git's user@host:path.
var scpLike = regexp.MustCompile(`^[\w.-]+@[\w.-]+:`)

func isURL(source string) bool { return strings.Contains(source, "://") || scpLike.MatchString(source) }

// An extra is a package from outside the standard build.
type extra struct{ pkg, version, path string }

var extraSyntax = regexp.MustCompile(`^(\w[\w./~+-]*)(?:@(\w[\w./+-]*))?(?:=(.+))?$`)

func parseExtra(text string) (extra, error) {
	parts := extraSyntax.FindStringSubmatch(text)
	if parts == nil {
		return extra{}, fmt.Errorf("--with %.200q: write an import path, such as example.com/acme/policy, with @VERSION or =FOLDER after it if you like", text)
	}
	return extra{parts[1], parts[2], parts[3]}, nil
}
