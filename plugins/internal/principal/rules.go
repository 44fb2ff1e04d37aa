package principal

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Rules are the value of ssl.principal.mapping.rules. The first that matches decides.
type Rules []rule

type rule struct {
	// whole is nil for DEFAULT, which keeps the name.
	whole, pattern *regexp.Regexp
	template       string
	letterCase     string
}

var (
	ruleSyntax = regexp.MustCompile(`(?s)^(?:(DEFAULT)|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)(?:/([LU]?)/?))\s*(?:,\s*|$)`)
	reference  = regexp.MustCompile(`(?s)\\.|\$\{\w+\}|\$\d*`)
)

// ParseRules reads a list of RULE:pattern/replacement/[LU] and DEFAULT.
func ParseRules(text string) (Rules, error) {
	var rules Rules
	for text = strings.TrimSpace(text); text != ""; {
		m := ruleSyntax.FindStringSubmatch(text)
		if m == nil {
			return nil, fmt.Errorf("write %.100q as RULE:pattern/replacement/, perhaps with L or U after it, or as DEFAULT", text)
		}
		text = text[len(m[0]):]
		if m[1] != "" {
			rules = append(rules, rule{})
			continue
		}
		pattern, err := regexp.Compile(m[2])
		if err != nil {
			return nil, fmt.Errorf("%w; patterns have no look-around, back-references or possessive quantifiers", err)
		}
		whole, err := regexp.Compile(`^(?:` + m[2] + `)$`)
		if err != nil {
			return nil, err
		}
		rules = append(rules, rule{whole, pattern, template(m[3], pattern.NumSubexp()), m[4]})
	}
	if rules == nil {
		return Rules{{}}, nil
	}
	return rules, nil
}

// template turns Java's replacement into Go's. A reference takes as many digits as still name a group.
func template(replacement string, groups int) string {
	return reference.ReplaceAllStringFunc(replacement, func(ref string) string {
		switch {
		case ref[0] == '\\':
			return strings.ReplaceAll(ref[1:], "$", "$$")
		case strings.HasPrefix(ref, "${"):
			return ref
		}
		for end := len(ref); end > 1; end-- {
			if n, err := strconv.Atoi(ref[1:end]); err == nil && n <= groups {
				return fmt.Sprintf("${%d}%s", n, ref[end:])
			}
		}
		return "$" + ref
	})
}

// Apply returns the user that a distinguished name stands for.
func (rules Rules) Apply(name string) (string, error) {
	for _, r := range rules {
		user := name
		if r.whole != nil {
			if !r.whole.MatchString(name) {
				continue
			}
			user = r.pattern.ReplaceAllString(name, r.template)
		}
		switch {
		case user == "":
			return "", fmt.Errorf("ssl.principal.mapping.rules make an empty name of %.200q", name)
		case r.letterCase == "L":
			return strings.ToLower(user), nil
		case r.letterCase == "U":
			return strings.ToUpper(user), nil
		}
		return user, nil
	}
	return "", fmt.Errorf("none of ssl.principal.mapping.rules matches %.200q", name)
}
