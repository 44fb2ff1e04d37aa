package compose

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

const checkout = "../../../.."

func TestNamesChooseAmongTheStandardParts(t *testing.T) {
	standard, err := standardParts(checkout)
	if err != nil {
		t.Fatal(err)
	}
	if kept, _, err := (Recipe{Without: []string{"keep-last", "etcd"}}).choose(standard); err != nil || len(kept) != len(standard)-2 {
		t.Errorf("%d of %d parts are kept (%v)", len(kept), len(standard), err)
	}
	kept, extras, err := Recipe{Without: []string{"all"}, With: []string{"delete", "kafka", "a.example/b@v1.2.3=../b c"}}.choose(standard)
	if want := []extra{{"a.example/b", "v1.2.3", "../b c"}}; err != nil || !reflect.DeepEqual(extras, want) {
		t.Errorf("got %v, %v", extras, err)
	}
	text, err := mainFile(append(kept, part{"a.example/go-Kafka", "Module"}, part{"a.example/kafka", "Module"}, part{"a.example/kafka", "Plugin"}))
	list := "kafka.Module, kernel.Plugin(deletepkg.Plugin), gokafka.Module, kafkapkg.Module, kernel.Plugin(kafkapkg.Plugin),"
	if err != nil || !strings.Contains(strings.Join(strings.Fields(string(text)), " "), list) {
		t.Errorf("%v:\n%s", err, text)
	}
}

func TestAManifestsPathsLieBesideIt(t *testing.T) {
	dir := t.TempDir()
	write(t, dir+"/m", "source = git@host:klamm#v1\r\nwith = kafka, \\\r\n  a.example/b=b\r\noutput=bin/k\r\n")
	want := Recipe{Source: "git@host:klamm#v1", With: []string{"kafka", "a.example/b=" + dir + "/b"}, Output: dir + "/bin/k"}
	if got, err := ReadManifest(dir + "/m"); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	write(t, dir+"/m", "including=kafka")
	if _, err := ReadManifest(dir + "/m"); err == nil || !strings.Contains(err.Error(), `"including" is unknown`) {
		t.Errorf("got %v", err)
	}
}

func write(t *testing.T, file, text string) {
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(file, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

func TestAMistakeIsNamedWithItsFix(t *testing.T) {
	acme := t.TempDir()
	write(t, acme+"/go.mod", "module a.example/acme\n")
	write(t, acme+"/empty/empty.go", "package empty\n")
	write(t, acme+"/main.go", "package main\n")
	t.Setenv("GOPROXY", "off")
	for want, r := range map[string]Recipe{
		"did you mean console?":          {Source: checkout, Without: []string{"consol"}},
		`no module "all"`:                {Source: checkout, With: []string{"all"}},
		"both with and without":          {Source: checkout, With: []string{"ttl"}, Without: []string{"ttl"}},
		"write an import path":           {Source: checkout, With: []string{"./acme"}},
		"not Klamm's source":             {Source: acme},
		"must start with that":           {Source: checkout, With: []string{"b.example/x=" + acme}},
		"must export `var Module":        {Source: checkout, With: []string{"a.example/acme/empty=" + acme}},
		"is a program":                   {Source: checkout, With: []string{"a.example/acme=" + acme}},
		"not published, add =FOLDER":     {Source: checkout, With: []string{"a.example/acme@v1.0.0"}},
		"that klamm build did not write": {Source: checkout, Dir: acme},
	} {
		if r.Output = filepath.Join(t.TempDir(), "out"); r.Dir == "" {
			r.Dir = r.Output + "-src"
		}
		if err := r.Build(t.Context(), io.Discard); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
