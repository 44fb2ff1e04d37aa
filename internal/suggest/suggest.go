// Package suggest finds the name that somebody most likely meant.
package suggest

import (
	"iter"
	"strings"
)

// maxLength bounds the work for a name that comes from a request.
const maxLength = 128

// Nearest returns the candidate that the fewest edits turn name into, or "" if none is close.
// Of two that are equally near, it returns the first in sorted order.
func Nearest(name string, candidates iter.Seq[string]) string {
	if len(name) > maxLength {
		return ""
	}
	name = strings.ToLower(name)
	best, bound := "", max(2, len(name)/3)
	for c := range candidates {
		if d := distance(name, strings.ToLower(c)); d < bound || d == bound && (best == "" || c < best) {
			best, bound = c, d
		}
	}
	return best
}

// Hint returns "; did you mean X?" for the end of a message, or "" if no candidate is close.
func Hint(name string, candidates iter.Seq[string]) string {
	if nearest := Nearest(name, candidates); nearest != "" {
		return "; did you mean " + nearest + "?"
	}
	return ""
}

// distance is Levenshtein's, over bytes.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
