package tool

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/klamm/klamm/internal/bom"
)

const maxFileBytes = 64 << 20

// ReadFile returns the text of the file that a flag names, or of standard input for "-".
func (s *Session) ReadFile(flag string) ([]byte, error) {
	in := s.cmd.InOrStdin()
	if name := s.cmd.Flags().Lookup(flag).Value.String(); name != "-" {
		f, err := os.Open(name)
		if err != nil {
			return nil, fmt.Errorf("--%s: %w", flag, err)
		}
		defer f.Close()
		in = f
	}
	data, err := io.ReadAll(io.LimitReader(in, maxFileBytes+1))
	if len(data) > maxFileBytes {
		err = fmt.Errorf("the file is larger than %d MiB", maxFileBytes>>20)
	}
	if err != nil {
		return nil, fmt.Errorf("--%s: %w", flag, err)
	}
	return bom.Strip(data), nil
}

// ReadList reads one of the JSON files of Kafka's scripts: an object with a version, and a list under key.
// Each item must have the fields named, since a zero in place of a missing one could pick a wrong partition.
func ReadList[T any](s *Session, flag, key string, fields ...string) ([]T, error) {
	data, err := s.ReadFile(flag)
	if err != nil {
		return nil, err
	}
	list, err := decodeList[T](data, key, fields)
	if err != nil {
		return nil, fmt.Errorf("--%s: %w; the help shows an example", flag, err)
	}
	return list, nil
}

func decodeList[T any](data []byte, key string, fields []string) ([]T, error) {
	var file map[string]json.RawMessage
	err := json.Unmarshal(data, &file)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("line %d is not JSON: %w", 1+bytes.Count(data[:syntax.Offset], []byte("\n")), err)
	}
	if version, ok := file["version"]; ok && string(version) != "1" {
		return nil, fmt.Errorf("the version is %.20s, but must be 1", version)
	}
	var items []json.RawMessage
	if err != nil || json.Unmarshal(file[key], &items) != nil || len(items) == 0 {
		return nil, fmt.Errorf("the file must be an object with a list %q that is not empty", key)
	}
	list := make([]T, len(items))
	for i, item := range items {
		var present map[string]any
		_ = json.Unmarshal(item, &present) // What is no object has no fields.
		for _, field := range fields {
			if present[field] == nil {
				return nil, fmt.Errorf("item %d of %q has no %q", i+1, key, field)
			}
		}
		err := json.Unmarshal(item, &list[i])
		if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			err = fmt.Errorf("%s is no value for %q", mismatch.Value, mismatch.Field[strings.LastIndex(mismatch.Field, ".")+1:])
		}
		if err != nil {
			return nil, fmt.Errorf("item %d of %q: %w", i+1, key, err)
		}
	}
	return list, nil
}

// ReadPartitions reads a file's list "partitions", in order. None may be there twice.
func ReadPartitions[T interface{ Key() Partition }](s *Session, flag string, fields ...string) ([]T, error) {
	list, err := ReadList[T](s, flag, "partitions", append([]string{"topic", "partition"}, fields...)...)
	slices.SortFunc(list, func(a, b T) int { return a.Key().Compare(b.Key()) })
	for i := 1; i < len(list); i++ {
		if list[i].Key() == list[i-1].Key() {
			return nil, fmt.Errorf("--%s has the partition %s twice", flag, list[i].Key())
		}
	}
	return list, err
}
