package simulation

import (
	"bytes"
	"encoding/gob"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"testing"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/tap"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/kernel/refusal"
)

var journalPath = flag.String("journal", "", "the journal of a failed run, for TestControllerReplaysFromAFile")

// A journal holds, for each term of a controller, the calls of its pure state machine.
type journal struct {
	mu    sync.Mutex
	terms [][]call
	// newState is the machine's constructor.
	newState reflect.Value
}

// A call is an event with its arguments, or a Step with its output. The first of a term is NewState.
type call struct {
	name string
	args []any
}

// tap listens to one run, whose terms follow one another.
func (j *journal) tap() tap.Tap {
	var term int
	return func(name string, args ...any) {
		j.mu.Lock()
		defer j.mu.Unlock()
		if name == "NewState" {
			j.newState, args = reflect.ValueOf(args[2]), args[:2]
			term, j.terms = len(j.terms), append(j.terms, nil)
		}
		j.terms[term] = append(j.terms[term], call{name, args})
	}
}

// replay gives a term's events to a new machine, and fails unless each step has the same writes and commands.
func replay(newState reflect.Value, term []call, show func(string, ...any)) error {
	var state reflect.Value
	for i, c := range term {
		if show != nil {
			show("%s %s", c.name, describe(c.args))
		}
		var args []reflect.Value
		for _, arg := range c.args {
			args = append(args, reflect.ValueOf(arg))
		}
		switch c.name {
		case "NewState":
			neverUnclean := func(string) bool { return false }
			state = newState.Call(append(args, reflect.ValueOf(neverUnclean), reflect.ValueOf(tap.Tap(nil))))[0]
		case "Step":
			got := []any{state.MethodByName(c.name).Call(nil)[0].Interface()}
			// A file doesn't tell an empty list from none, and nor does the text.
			if !reflect.DeepEqual(got, c.args) && fmt.Sprint(got) != fmt.Sprint(c.args) {
				return fmt.Errorf("call %d of the term %v gave %s, and now gives %s", i, term[0].args, describe(c.args), describe(got))
			}
		default:
			state.MethodByName(c.name).Call(args)
		}
	}
	return nil
}

// describe shows the content of znodes as text.
func describe(args []any) string {
	text := fmt.Sprintf("%+v", args)
	for _, arg := range args {
		if v := reflect.ValueOf(arg); v.Kind() == reflect.Struct && v.FieldByName("Writes").IsValid() {
			text = ""
			for _, op := range slices.Concat(v.FieldByName("Writes").Interface().([][]coordination.Op)...) {
				text += fmt.Sprintf("\n%s %s %s", op.Kind, op.Path, op.Data)
			}
			for _, d := range v.FieldByName("Deliveries").Seq2() {
				text += fmt.Sprintf("\nsend %+v", d)
			}
		}
	}
	return text
}

// A savedCall has each argument encoded by itself, since only the machine's methods know the types.
type savedCall struct {
	Name string
	Args [][]byte
}

func (j *journal) save(path string) error {
	gob.Register(refusal.LogLost)
	var saved []savedCall
	for _, c := range slices.Concat(j.terms...) {
		s := savedCall{Name: c.name}
		for _, arg := range c.args {
			data, err := encode(portable(arg))
			if err != nil {
				return err
			}
			s.Args = append(s.Args, data)
		}
		saved = append(saved, s)
	}
	data, err := encode(saved)
	return errors.Join(err, os.WriteFile(path, data, 0o644))
}

func encode(v any) ([]byte, error) {
	var data bytes.Buffer
	err := gob.NewEncoder(&data).Encode(v)
	return data.Bytes(), err
}

// portable turns errors into reasons, which keep their identity in a file.
func portable(arg any) any {
	failures, ok := arg.(peer.Failures)
	if !ok {
		return arg
	}
	failures = maps.Clone(failures)
	for tp, err := range failures {
		reason, refused := errors.AsType[refusal.Reason](err)
		if !refused {
			reason = refusal.Reason(err.Error())
		}
		failures[tp] = reason
	}
	return failures
}

func loadTerms(t *testing.T, path string, newState reflect.Value) (terms [][]call) {
	gob.Register(refusal.LogLost)
	data, err := os.ReadFile(path)
	check(t, err)
	var saved []savedCall
	check(t, gob.NewDecoder(bytes.NewReader(data)).Decode(&saved))
	for _, s := range saved {
		c := call{name: s.Name}
		method, _ := newState.Type().Out(0).MethodByName(s.Name)
		for i, data := range s.Args {
			var arg reflect.Value
			switch s.Name {
			case "NewState":
				arg = reflect.New(newState.Type().In(i))
			case "Step":
				arg = reflect.New(method.Type.Out(0))
			default:
				arg = reflect.New(method.Type.In(1 + i))
			}
			check(t, gob.NewDecoder(bytes.NewReader(data)).DecodeValue(arg))
			c.args = append(c.args, arg.Elem().Interface())
		}
		if s.Name == "NewState" {
			terms = append(terms, nil)
		}
		terms[len(terms)-1] = append(terms[len(terms)-1], c)
	}
	return terms
}

func TestControllerReplaysFromAFile(t *testing.T) {
	for seed := range uint64(3) {
		j := &simulate(t, 1+seed, bug{}).journal
		path, show := *journalPath, t.Logf
		if path == "" {
			path, show = filepath.Join(t.TempDir(), "journal"), nil
			check(t, j.save(path))
		}
		terms := loadTerms(t, path, j.newState)
		for _, term := range terms {
			check(t, replay(j.newState, term, show))
		}
		if *journalPath != "" {
			return
		}
		deaf := slices.DeleteFunc(terms[0], func(c call) bool { return c.name == "BrokersChanged" })
		if replay(j.newState, deaf, nil) == nil {
			t.Fatal("a term replays alike without its brokers")
		}
	}
}
