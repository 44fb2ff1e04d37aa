package site

import (
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/klamm/klamm/plugins/console/internal/browse"
)

const (
	// summaryRunes is what a closed row shows of a payload, and dumpBytes what an open one shows of a binary one.
	summaryRunes = 200
	dumpBytes    = 2048
	// maxTokens bounds the elements that one payload adds to a page, and maxIndent the width that nesting takes.
	maxTokens = 2000
	maxIndent = 24
)

// summary is a payload on one line.
func summary(p *browse.Payload) string {
	if p.Format == browse.Binary {
		return fmt.Sprintf("% .32x", p.Raw())
	}
	return fmt.Sprintf("%.*s", summaryRunes, p.Data)
}

// A token is a piece of a payload's text, with the class that colours it. The template escapes it.
type token struct{ Class, Text string }

// pretty lays a payload out: JSON indented and coloured, and binary as a hex dump.
func pretty(p *browse.Payload) []token {
	switch p.Format {
	case browse.JSON:
		return layOutJSON(p.Data)
	case browse.Binary:
		raw := p.Raw()
		tokens := []token{{Text: hex.Dump(raw[:min(len(raw), dumpBytes)])}}
		if len(raw) > dumpBytes {
			tokens = append(tokens, token{Text: "…"})
		}
		return tokens
	}
	return []token{{Text: p.Data}}
}

// layOutJSON changes nothing but the white space between tokens, so numbers, escapes and the order of keys stay
// as they were written. It takes JSON that is cut off anywhere, which encoding/json does not.
func layOutJSON(text string) (tokens []token) {
	const space = " \t\r\n"
	depth := 0
	newline := func() string { return "\n" + strings.Repeat("  ", min(max(depth, 0), maxIndent)) }
	for text = strings.TrimLeft(text, space); text != ""; {
		if len(tokens) == maxTokens {
			return append(tokens, token{Text: text})
		}
		end := tokenEnd(text)
		t, rest := token{Text: text[:end]}, strings.TrimLeft(text[end:], space)
		switch text[0] {
		case '{', '[':
			if strings.HasPrefix(rest, "}") || strings.HasPrefix(rest, "]") {
				t.Text, rest = t.Text+rest[:1], strings.TrimLeft(rest[1:], space)
			} else {
				depth++
				t.Text += newline()
			}
		case '}', ']':
			depth--
			t.Text = newline() + t.Text
		case ',':
			t.Text += newline()
		case ':':
			t.Text += " "
		case '"':
			if t.Class = "json-string"; strings.HasPrefix(rest, ":") {
				t.Class = "json-key"
			}
		default:
			t.Class = "json-literal"
		}
		tokens, text = append(tokens, t), rest
	}
	return tokens
}

// tokenEnd returns the length of the JSON token that text starts with.
func tokenEnd(text string) int {
	if text[0] != '"' {
		if end := strings.IndexAny(text, "{}[],:\" \t\r\n"); end >= 0 {
			return max(end, 1)
		}
		return len(text)
	}
	for at := 1; at < len(text); at++ {
		switch text[at] {
		case '\\':
			at++
		case '"':
			return at + 1
		}
	}
	return len(text)
}
