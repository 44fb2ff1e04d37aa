package tests

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/klamm/klamm/tests/internal/fixture"
)

var update = flag.Bool("update", false, "rewrite testdata/api.txt from the code")

// Whatever is exported is promised for good. A changed signature shows as a line that is gone, and so does a method added
// to an interface that others implement.
func TestExportedAPIKeepsItsPromises(t *testing.T) {
	const golden = "testdata/api.txt"
	current := exportedAPI(t)
	if *update {
		fixture.Check(t, os.WriteFile(golden, []byte(strings.Join(current, "")), 0o644))
	}
	promised, err := os.ReadFile(golden)
	fixture.Check(t, err)
	kept := 0
	for line := range strings.Lines(string(promised)) {
		if _, found := slices.BinarySearch(current, line); found {
			kept++
		} else {
			t.Errorf("gone from the API: %s", line)
		}
	}
	if kept < len(current) {
		t.Logf("%d lines are new; record them with: go test ./tests -run ExportedAPI -update", len(current)-kept)
	}
}

// exportedAPI returns a sorted line for each name that another module can use.
func exportedAPI(t *testing.T) []string {
	packages := listPackages(t, "-export")
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(packages[path].Export)
	})
	var lines []string
	for path, p := range packages {
		name, ours := strings.CutPrefix(path, module)
		if path+"/" == module {
			name, ours = "klamm", true
		}
		if !ours || p.Name == "main" || isInternal(path) || within(name, "tests", "examples") || len(p.GoFiles) == 0 {
			continue
		}
		imported, err := compiled.Import(path)
		fixture.Check(t, err)
		for _, identifier := range imported.Scope().Names() {
			if object := imported.Scope().Lookup(identifier); object.Exported() {
				for _, line := range describe(object) {
					lines = append(lines, name+": "+line+"\n")
				}
			}
		}
	}
	slices.Sort(lines)
	return lines
}

func isInternal(path string) bool { return slices.Contains(strings.Split(path, "/"), "internal") }

func describe(object types.Object) []string {
	spell := speller{object.Pkg()}
	switch object := object.(type) {
	case *types.Const:
		return []string{fmt.Sprintf("const %s %s = %s", object.Name(), spell.typ(object.Type()), object.Val().ExactString())}
	case *types.Func:
		return []string{"func " + object.Name() + spell.signature(object.Signature())}
	case *types.TypeName:
		return describeType(spell, object)
	default:
		return []string{"var " + object.Name() + " " + spell.typ(object.Type())}
	}
}

func describeType(spell speller, object *types.TypeName) []string {
	name, actual := object.Name(), types.Unalias(object.Type())
	named, isNamed := actual.(*types.Named)
	// An alias of an internal type is the only way to that type's members, so they count as the alias's own.
	if object.IsAlias() && (!isNamed || named.Obj().Pkg() == nil || !isInternal(named.Obj().Pkg().Path())) {
		return []string{"type " + name + " = " + spell.typ(actual)}
	}
	var lines []string
	kind, receiver := spell.typ(named.Underlying()), types.Type(types.NewPointer(named))
	switch underlying := named.Underlying().(type) {
	case *types.Struct:
		kind = "struct"
		for field := range underlying.Fields() {
			if field.Exported() {
				lines = append(lines, "field "+name+"."+field.Name()+" "+spell.typ(field.Type()))
			}
		}
	case *types.Interface:
		kind, receiver = interfaceKind(underlying), named
	}
	for selection := range types.NewMethodSet(receiver).Methods() {
		if method := selection.Obj().(*types.Func); method.Exported() {
			lines = append(lines, "method "+name+"."+method.Name()+spell.signature(method.Signature()))
		}
	}
	return append(lines, "type "+name+spell.typeParameters(named.TypeParams())+" "+kind)
}

// interfaceKind names every method, unless an unexported one keeps others from implementing the interface.
func interfaceKind(i *types.Interface) string {
	var names []string
	for method := range i.Methods() {
		if !method.Exported() {
			return "sealed interface"
		}
		names = append(names, method.Name())
	}
	return "interface { " + strings.Join(names, ", ") + " }"
}

// A speller writes types as one package sees them, without the names of parameters, which are no promise.
type speller struct{ from *types.Package }

func (s speller) typ(t types.Type) string {
	if signature, ok := t.(*types.Signature); ok {
		return "func" + s.signature(signature)
	}
	return types.TypeString(t, func(p *types.Package) string {
		if p == s.from {
			return ""
		}
		return p.Name()
	})
}

func (s speller) signature(signature *types.Signature) string {
	parameters, results := s.tuple(signature.Params()), s.tuple(signature.Results())
	if last := len(parameters) - 1; signature.Variadic() {
		parameters[last] = "..." + strings.TrimPrefix(parameters[last], "[]")
	}
	text := s.typeParameters(signature.TypeParams()) + "(" + strings.Join(parameters, ", ") + ")"
	switch len(results) {
	case 0:
		return text
	case 1:
		return text + " " + results[0]
	default:
		return text + " (" + strings.Join(results, ", ") + ")"
	}
}

func (s speller) tuple(tuple *types.Tuple) (list []string) {
	for variable := range tuple.Variables() {
		list = append(list, s.typ(variable.Type()))
	}
	return list
}

func (s speller) typeParameters(parameters *types.TypeParamList) string {
	var list []string
	for parameter := range parameters.TypeParams() {
		list = append(list, parameter.String()+" "+s.typ(parameter.Constraint()))
	}
	if list == nil {
		return ""
	}
	return "[" + strings.Join(list, ", ") + "]"
}
