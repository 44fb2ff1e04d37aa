package compose

import (
	"fmt"
	"go/ast"
	"go/format"
	"go/parser"
	"go/token"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm/klamm/internal/suggest"
)

const klamm = "github.com/klamm/klamm"

// A part is one entry of a build's list: a package's Module or Plugin.
type part struct{ pkg, symbol string }

// is reports whether a standard part has the name, which is its folder's, with hyphens or without.
func (p part) is(name string) bool { return path.Base(p.pkg) == strings.ReplaceAll(name, "-", "") }

// standardParts reads the standard build's list from the source, which may be of another version than this program.
func standardParts(source string) (parts []part, _ error) {
	file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(source, "cmd", "klamm", "main.go"), nil, parser.SkipObjectResolution)
	if err != nil {
		return nil, err
	}
	imports := map[string]string{}
	for _, spec := range file.Imports {
		pkg, _ := strconv.Unquote(spec.Path.Value)
		if spec.Name != nil {
			imports[spec.Name.Name] = pkg
		} else {
			imports[path.Base(pkg)] = pkg
		}
	}
	for node := range ast.Preorder(file) {
		if s, ok := node.(*ast.SelectorExpr); ok && isSymbol(s.Sel.Name) {
			if pkg := imports[fmt.Sprint(s.X)]; strings.HasPrefix(pkg, klamm+"/plugins/") {
				parts = append(parts, part{pkg, s.Sel.Name})
			}
		}
	}
	return parts, nil
}

func isSymbol(name string) bool { return name == "Module" || name == "Plugin" }

// choose returns the standard parts that the recipe keeps, and the packages that it adds.
func (r Recipe) choose(standard []part) (kept []part, extras []extra, _ error) {
	var names, with []string
	for _, p := range standard {
		names = append(names, path.Base(p.pkg))
	}
	for _, text := range r.With {
		if !strings.ContainsAny(text, "./@=") {
			with = append(with, text)
			continue
		}
		e, err := parseExtra(text)
		if err != nil {
			return nil, nil, err
		}
		extras = append(extras, e)
	}
	for i, name := range slices.Concat(with, r.Without) {
		if (name != "all" || i < len(with)) && !slices.ContainsFunc(standard, func(p part) bool { return p.is(name) }) {
			return nil, nil, fmt.Errorf("the standard build has no module %.100q%s (it has %s)", name, suggest.Hint(name, slices.Values(names)), strings.Join(names, ", "))
		}
	}
	for _, p := range standard {
		switch wanted, unwanted := slices.ContainsFunc(with, p.is), slices.ContainsFunc(r.Without, p.is); {
		case wanted && unwanted:
			return nil, nil, fmt.Errorf("%s is named by both with and without: choose one", path.Base(p.pkg))
		case wanted || !unwanted && !slices.Contains(r.Without, "all"):
			kept = append(kept, p)
		}
	}
	return kept, extras, nil
}

// exported returns the parts that a package's files declare.
func exported(pkg, dir string, files []string) (parts []part, _ error) {
	for _, name := range files {
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(dir, name), nil, parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		if file.Name.Name == "main" {
			return nil, fmt.Errorf("%s is a program: name the package that exports its Module or Plugin", pkg)
		}
		for _, decl := range file.Decls {
			if vars, ok := decl.(*ast.GenDecl); ok && vars.Tok == token.VAR {
				for _, spec := range vars.Specs {
					for _, ident := range spec.(*ast.ValueSpec).Names {
						if isSymbol(ident.Name) {
							parts = append(parts, part{pkg, ident.Name})
						}
					}
				}
			}
		}
	}
	if len(parts) == 0 {
		return nil, fmt.Errorf("%s has nothing to add: it must export `var Module kernel.Module` or `var Plugin sdk.Plugin`", pkg)
	}
	return parts, nil
}

// header marks a folder as one that a build may write to again.
const header = "// Written by klamm build, which replaces this file when it runs again.\n"

var notInNames = regexp.MustCompile(`^[^a-z]+|[^a-z0-9]`)

// mainFile returns a main.go that a person could have written.
func mainFile(parts []part) ([]byte, error) {
	var imports, list strings.Builder
	aliases := map[string]string{}
	taken := map[string]bool{"": true, "cli": true, "kernel": true, "main": true, "init": true, "delete": true}
	for _, p := range parts {
		alias := aliases[p.pkg]
		if alias == "" {
			for alias = notInNames.ReplaceAllString(strings.ToLower(path.Base(p.pkg)), ""); taken[alias] || token.IsKeyword(alias); {
				alias += "pkg"
			}
			aliases[p.pkg], taken[alias] = alias, true
			fmt.Fprintf(&imports, "%s %q\n", alias, p.pkg)
		}
		if p.symbol == "Plugin" {
			fmt.Fprintf(&list, "kernel.Plugin(%s.Plugin),\n", alias)
		} else {
			fmt.Fprintf(&list, "%s.Module,\n", alias)
		}
	}
	return format.Source(fmt.Appendf(nil, "%s\npackage main\n\nimport (\n%q\n%q\n\n%s)\n\nfunc main() {\ncli.Main([]kernel.Module{\n%s}...)\n}\n",
		header, klamm+"/cmd/cli", klamm+"/kernel", &imports, &list))
}
