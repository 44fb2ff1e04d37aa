package survey

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// maxPlacesShown bounds the places that a finding names in text. JSON has them all.
const maxPlacesShown = 10

// A Level says whether a finding stops the change of brokers.
type Level string

// The levels, in the order of a report.
const (
	Blocker Level = "blocker"
	Warning Level = "warning"
)

// A Finding is one problem, in all the places that have it.
type Finding struct {
	Level   Level    `json:"level"`
	Problem string   `json:"problem"`
	Where   []string `json:"where"`
	// Fix is empty only if Problem names it.
	Fix string `json:"fix"`
}

// Places returns the start of Where.
func (f Finding) Places() string {
	if more := len(f.Where) - maxPlacesShown; more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(f.Where[:maxPlacesShown], ", "), more)
	}
	return strings.Join(f.Where, ", ")
}

// String returns the finding in one line.
func (f Finding) String() string {
	return strings.Join(slices.DeleteFunc([]string{f.Places(), f.Problem, f.Fix}, func(part string) bool { return part == "" }), ": ")
}

// A Report is what a survey has found.
type Report struct {
	// OK is set if there is no blocker.
	OK bool `json:"ok"`
	// Seen says what was looked at, in sentences.
	Seen     []string  `json:"seen"`
	Findings []Finding `json:"findings"`
}

// Count returns the number of findings of a level.
func (r *Report) Count(level Level) (n int) {
	for _, f := range r.Findings {
		if f.Level == level {
			n++
		}
	}
	return n
}

func (r *Report) see(format string, args ...any) {
	r.Seen = append(r.Seen, fmt.Sprintf(format, args...))
}

func (r *Report) block(where, problem, fix string) { r.add(Blocker, where, problem, fix) }
func (r *Report) warn(where, problem, fix string)  { r.add(Warning, where, problem, fix) }

func (r *Report) add(level Level, where, problem, fix string) {
	at := slices.IndexFunc(r.Findings, func(f Finding) bool { return f.Level == level && f.Problem == problem && f.Fix == fix })
	if at < 0 {
		at, r.Findings = len(r.Findings), append(r.Findings, Finding{Level: level, Problem: problem, Where: []string{}, Fix: fix})
	}
	if where != "" {
		r.Findings[at].Where = append(r.Findings[at].Where, where)
	}
}

func (r *Report) finish() *Report {
	slices.SortStableFunc(r.Findings, func(a, b Finding) int { return cmp.Compare(a.Level, b.Level) })
	r.OK = r.Count(Blocker) == 0
	return r
}
