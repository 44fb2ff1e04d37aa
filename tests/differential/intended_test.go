//go:build interop

package differential

import "regexp"

// An excuse is a difference that is meant. Its patterns are regular expressions, of which an empty one matches anything.
type excuse struct {
	story, field string // Matched anywhere.
	kafka, klamm string // Matched from the start of the value.
	why          string
	used         bool
}

type excuses []excuse

func (list excuses) cover(story string, d difference) bool {
	matches := func(pattern, text string) bool { return regexp.MustCompile(pattern).MatchString(text) }
	for i, e := range list {
		if matches(e.story, story) && matches(e.field, d.field) && matches("^(?:"+e.kafka+")", d.kafka) && matches("^(?:"+e.klamm+")", d.klamm) {
			list[i].used = true
			return true
		}
	}
	return false
}

// intended lists every way in which Klamm's answers differ from Kafka's. The test fails on any other, and on one of these
// that no longer occurs.
func intended() excuses {
	return excuses{
		{field: `ErrorMessage$`, klamm: `".+"`, why: "Klamm words its own messages, and gives one where Kafka gives none."},
	}
}
