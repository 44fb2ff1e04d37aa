// Package properties reads files in the format of java.util.Properties, and remembers the line
// of each entry.
//
// It differs from Java only where Java garbles a file: a byte order mark is honoured, and a line
// that is valid UTF-8 is read as UTF-8. Any other line is Latin-1, as in Java.
package properties

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/klamm/klamm/internal/bom"
)

// blanks are the characters that Java skips around a key.
const blanks = " \t\f"

// An Entry is one key with its value. As in Java, the value keeps its trailing spaces.
type Entry struct {
	Key, Value string
	// Line is where the entry starts, counted from 1.
	Line int
	// Raw is the value as it was written, with its escapes.
	Raw string
}

// A SyntaxError reports the one thing that Java refuses: a \u without four hex digits.
type SyntaxError struct{ Line int }

func (e *SyntaxError) Error() string {
	return fmt.Sprintf(`line %d: \u must be followed by four hex digits; in a path, write / or \\ for \`, e.Line)
}

// Parse returns the entries in the order of the file. A key may occur more than once.
func Parse(data []byte) ([]Entry, error) {
	var entries []Entry
	lines := splitLines(string(bom.Strip(data)))
	for i := 0; i < len(lines); i++ {
		first, text := i+1, strings.TrimLeft(lines[i], blanks)
		if text == "" || text[0] == '#' || text[0] == '!' || text == `\` {
			continue
		}
		var logical strings.Builder
		for continues(text) {
			logical.WriteString(text[:len(text)-1])
			if text = ""; i+1 < len(lines) {
				i++
				text = strings.TrimLeft(lines[i], blanks)
			}
		}
		logical.WriteString(text)

		rawKey, raw := splitEntry(logical.String())
		key, keyOK := unescape(rawKey)
		value, valueOK := unescape(raw)
		if !keyOK || !valueOK {
			return nil, &SyntaxError{Line: first}
		}
		entries = append(entries, Entry{Key: key, Value: value, Line: first, Raw: raw})
	}
	return entries, nil
}

// ParseMap is like [Parse], but keeps only the last value of each key.
func ParseMap(data []byte) (map[string]string, error) {
	entries, err := Parse(data)
	if err != nil {
		return nil, err
	}
	values := make(map[string]string, len(entries))
	for _, e := range entries {
		values[e.Key] = e.Value
	}
	return values, nil
}

func splitLines(text string) []string {
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n")
	for i, line := range lines {
		// Any line can start with a mark, because people concatenate files.
		line = strings.TrimPrefix(line, "\ufeff")
		if !utf8.ValidString(line) {
			latin1 := make([]rune, len(line))
			for j := range latin1 {
				latin1[j] = rune(line[j])
			}
			line = string(latin1)
		}
		lines[i] = line
	}
	return lines
}

// continues reports whether a line ends in a backslash that is not itself escaped.
func continues(line string) bool {
	return (len(line)-len(strings.TrimRight(line, `\`)))%2 == 1
}

func splitEntry(line string) (key, value string) {
	end := 0
	for end < len(line) && !strings.ContainsRune("=:"+blanks, rune(line[end])) {
		if line[end] == '\\' {
			end++
		}
		end++
	}
	value = strings.TrimLeft(line[end:], blanks)
	if value != "" && (value[0] == '=' || value[0] == ':') {
		value = strings.TrimLeft(value[1:], blanks)
	}
	return line[:end], value
}

func unescape(text string) (_ string, ok bool) {
	if !strings.Contains(text, `\`) {
		return text, true
	}
	// UTF-16 units, so that two \u escapes can form one character.
	var units []uint16
	runes := []rune(text)
	for i := 0; i < len(runes); i++ {
		r := runes[i]
		if r == '\\' {
			i++
			r = runes[i]
			if r == 'u' {
				if i+5 > len(runes) {
					return "", false
				}
				unit, err := strconv.ParseUint(string(runes[i+1:i+5]), 16, 16)
				if err != nil {
					return "", false
				}
				units, i = append(units, uint16(unit)), i+4
				continue
			}
			if at := strings.IndexRune("tnrf", r); at >= 0 {
				r = rune("\t\n\r\f"[at])
			}
		}
		units = utf16.AppendRune(units, r)
	}
	return string(utf16.Decode(units)), true
}
