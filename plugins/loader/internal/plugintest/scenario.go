package plugintest

import (
	"embed"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage/batch"
)

//go:embed scenarios/*.txt
var scenarios embed.FS

// defaultScenario tries each of the plugin's contracts, and expects only that it doesn't fail.
func defaultScenario(p sdk.Plugin) string {
	var parts []string
	add := func(kind string, has bool) {
		if text, _ := scenarios.ReadFile("scenarios/" + kind + ".txt"); has {
			parts = append(parts, string(text))
		}
	}
	add("retention", p.Retention != nil)
	if p.Retention != nil && p.Retention.GroupsSetting != "" {
		parts[0] = strings.Replace(parts[0], "clean\n", "set "+p.Retention.GroupsSetting+"=readers\nclean\ncommit readers 2500\nclean\n", 1)
	}
	add("compaction", p.Compaction != nil)
	add("produce", p.Produce != nil)
	add("config", p.Config != nil)
	return strings.Join(parts, "\n")
}

// A step is a line of a scenario.
type step struct {
	// where is the file and the line.
	where, text string
	verb        string
	args        []string
}

// parse splits a scenario into steps, and checks that each has a verb that exists.
func parse(name, text string) (steps []step, _ error) {
	if strings.ContainsRune(text, 0) || !utf8.ValidString(text) {
		return nil, fmt.Errorf("%s is not text in UTF-8: save it as that", name)
	}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(text, "\ufeff"))
	for i, line := range strings.Split(text, "\n") {
		s := step{where: fmt.Sprint(name, ":", i+1), text: strings.TrimSpace(line)}
		words, err := split(line)
		if err == nil && len(words) == 0 {
			continue
		}
		if err == nil {
			s.verb, s.args = words[0], words[1:]
			err = s.check()
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", s.where, err)
		}
		steps = append(steps, s)
	}
	if len(steps) == 0 {
		return nil, fmt.Errorf("%s has no steps: --print-scenario prints some to start from", name)
	}
	return steps, nil
}

// split returns a line's words. Single quotes keep spaces in one, and a word that starts with # starts a comment.
// Double quotes mean nothing, so that JSON needs no escaping.
func split(line string) (words []string, _ error) {
	var word strings.Builder
	inWord, quoted := false, false
	for _, r := range line + " " {
		switch space := r == ' ' || r == '\t'; {
		case r == '\'':
			inWord, quoted = true, !quoted
		case quoted, !space && (inWord || r != '#'):
			inWord = true
			word.WriteRune(r)
		case !space:
			return words, nil
		case inWord:
			words, inWord = append(words, word.String()), false
			word.Reset()
		}
	}
	if quoted {
		return nil, errors.New("a ' is not closed")
	}
	return words, nil
}

// parseRecords reads KEY=VALUE, KEY for a tombstone and =VALUE for no key. Each may be followed by
// +NAME=VALUE for a header, and by @SPAN for a timestamp that far from now.
func parseRecords(words []string, now time.Time) (records []batch.Record, _ error) {
	for _, word := range words {
		modifies := strings.HasPrefix(word, "+") || strings.HasPrefix(word, "@")
		if modifies && len(records) == 0 {
			return nil, fmt.Errorf("%.40q must follow a record", word)
		}
		name, value, hasValue := strings.Cut(word, "=")
		switch last := len(records) - 1; {
		case !modifies:
			r := batch.Record{Timestamp: now.UnixMilli()}
			if name != "" {
				r.Key = []byte(name)
			}
			if hasValue {
				r.Value = []byte(value)
			}
			records = append(records, r)
		case word[0] == '+':
			records[last].Headers = records[last].Headers.With(name[1:], []byte(value))
		default:
			shift, err := parseSpan(word[1:])
			if err != nil {
				return nil, err
			}
			records[last].Timestamp = now.Add(shift).UnixMilli()
		}
	}
	return records, nil
}

// spell writes a record as parseRecords reads it, without its headers and timestamp.
func spell(r batch.Record) string {
	if r.Value == nil {
		return string(r.Key)
	}
	return string(r.Key) + "=" + string(r.Value)
}

// maxSpan keeps the clock and the timestamps within what a log can hold.
const maxSpan = 40 * 365 * 24 * time.Hour

// parseSpan takes what time.ParseDuration does, or whole days.
func parseSpan(text string) (time.Duration, error) {
	span, err := time.ParseDuration(text)
	if number, ok := strings.CutSuffix(text, "d"); ok {
		var days int64
		days, err = strconv.ParseInt(number, 10, 17)
		span = time.Duration(days) * 24 * time.Hour
	}
	if err != nil || span.Abs() > maxSpan {
		return 0, fmt.Errorf("%.40q is not a span of up to 40 years, such as 500ms, 90m or 7d", text)
	}
	return span, nil
}

func parseSize(text string) (int64, error) {
	number := strings.TrimRight(text, "KMGTiB")
	unit := max(slices.Index([]string{"B", "KiB", "MiB", "GiB", "TiB"}, text[len(number):]), -len(text[len(number):]))
	n, err := strconv.ParseInt(number, 10, 64)
	if err != nil || unit < 0 || n < 0 || n > math.MaxInt64>>(10*unit) {
		return 0, fmt.Errorf("%.40q is not a size such as 100, 64KiB or 2GiB", text)
	}
	return n << (10 * unit), nil
}

func parseCount(text string) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 {
		return 0, fmt.Errorf("%.40q is not a number from 0 up", text)
	}
	return n, nil
}

func parsePairs(words []string) (map[string]string, error) {
	pairs := map[string]string{}
	for _, word := range words {
		key, value, ok := strings.Cut(word, "=")
		if !ok {
			return nil, fmt.Errorf("%.40q is not KEY=VALUE", word)
		}
		pairs[key] = value
	}
	return pairs, nil
}
