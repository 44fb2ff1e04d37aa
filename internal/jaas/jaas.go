// Package jaas reads Java's login configuration: the value of sasl.jaas.config, and the file that
// KAFKA_OPTS names. No error quotes an option, since that may be a password.
package jaas

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// An Entry has the form: Module required name="value" ...;
type Entry struct {
	// Module is the class of the login module, without its package.
	Module  string
	Options map[string]string
}

// Login returns the options username and password, if the entry has both.
func (e Entry) Login() (user, password string, ok bool) {
	user, password = e.Options["username"], e.Options["password"]
	return user, password, user != "" && password != ""
}

// Property returns the value that a Java command line gives a system property.
func Property(javaOptions, name string) (value string) {
	for option := range strings.FieldsSeq(javaOptions) {
		if v, ok := strings.CutPrefix(strings.Trim(option, `"'`), "-D"+name+"="); ok {
			value = strings.Trim(v, `"'`)
		}
	}
	return value
}

// FileOf returns the path of the JAAS file that a Java command line names, or "".
func FileOf(javaOptions string) string {
	path := strings.TrimPrefix(Property(javaOptions, "java.security.auth.login.config"), "=")
	return strings.TrimPrefix(path, "file:")
}

// ParseLine reads the value of sasl.jaas.config, which is one entry.
func ParseLine(text string) (Entry, error) {
	rest := tokenize(text)
	entry, err := rest.entry()
	if err == nil && len(rest) > 0 {
		return Entry{}, errors.New(`expected nothing after the ";" of the one login module`)
	}
	return entry, err
}

// ParseFile reads sections of the form: Name { entry ... };
func ParseFile(text string) (map[string][]Entry, error) {
	sections := map[string][]Entry{}
	for rest := tokenize(text); len(rest) > 0; rest.skip(";") {
		name := unquote(rest.next())
		if !rest.skip("{") {
			return nil, errors.New(`expected a section, such as KafkaServer { ... };`)
		}
		for !rest.skip("}") {
			entry, err := rest.entry()
			if err != nil {
				return nil, fmt.Errorf("in section %.100q: %w", name, err)
			}
			sections[name] = append(sections[name], entry)
		}
	}
	return sections, nil
}

var (
	// token matches a comment, a quoted string, a mark or a word.
	token       = regexp.MustCompile(`(?s)//[^\r\n]*|/\*.*?\*/|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[{};=]|[^\s{};=]+`)
	escape      = regexp.MustCompile(`(?s)\\(?:[0-3][0-7]{2}|[0-7]{1,2}|.)`)
	placeholder = regexp.MustCompile(`^\$\{.+\}$`)
)

type tokens []string

func tokenize(text string) tokens {
	return slices.DeleteFunc(token.FindAllString(strings.TrimPrefix(text, "\ufeff"), -1), func(t string) bool {
		// A backslash alone is a properties file's continuation, copied to where it means nothing.
		return strings.HasPrefix(t, "//") || strings.HasPrefix(t, "/*") || t == `\`
	})
}

// next returns "" at the end, and at a mark.
func (ts *tokens) next() string {
	if len(*ts) == 0 || slices.Contains([]string{"{", "}", ";", "="}, (*ts)[0]) {
		return ""
	}
	t := (*ts)[0]
	*ts = (*ts)[1:]
	return t
}

func (ts *tokens) skip(mark string) bool {
	found := len(*ts) > 0 && (*ts)[0] == mark
	if found {
		*ts = (*ts)[1:]
	}
	return found
}

func (ts *tokens) entry() (Entry, error) {
	class, flag := ts.next(), strings.ToLower(ts.next())
	if !slices.Contains([]string{"required", "requisite", "sufficient", "optional"}, flag) {
		return Entry{}, errors.New(`expected a login module, a flag such as "required", its options and ";"`)
	}
	e := Entry{Module: class[strings.LastIndexByte(class, '.')+1:], Options: map[string]string{}}
	for !ts.skip(";") {
		name := ts.next()
		if name == "" {
			return Entry{}, errors.New(`expected the login module's options and ";"`)
		}
		assigned := ts.skip("=")
		value := ts.next()
		switch text := unquote(value); {
		case !assigned || value == "" || text == value && strings.ContainsAny(value, `"'`):
			return Entry{}, errors.New(`expected options of the form name="value"`)
		case placeholder.MatchString(text):
			// Taken as it stands, it would be a password that anybody can guess.
			return Entry{}, errors.New("an option is a placeholder of the form ${...}, which Klamm does not expand: write the value itself")
		default:
			e.Options[unquote(name)] = text
		}
	}
	return e, nil
}

// unquote reads a string as java.io.StreamTokenizer does.
func unquote(t string) string {
	last := len(t) - 1
	if last < 1 || t[0] != t[last] || t[0] != '"' && t[0] != '\'' {
		return t
	}
	return escape.ReplaceAllStringFunc(t[1:last], func(sequence string) string {
		if code, err := strconv.ParseUint(sequence[1:], 8, 8); err == nil {
			return string(rune(code))
		}
		if i := strings.Index("abfnrtv", sequence[1:]); i >= 0 {
			return "\a\b\f\n\r\t\v"[i : i+1]
		}
		return sequence[1:]
	})
}
