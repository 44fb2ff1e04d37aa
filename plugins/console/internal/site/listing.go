package site

import (
	"cmp"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

const (
	defaultPageSize = 50
	maxPageSize     = 10_000
)

// A listing is one page of a table's rows, after search and sorting.
type listing[Row any] struct {
	paging
	Rows []Row `json:"rows"`
}

type paging struct {
	// Total counts the rows that match the search, on all pages.
	Total int `json:"total"`
	Page  int `json:"page"`
	Pages int `json:"pages"`

	Search string `json:"-"`
	size   int
	// order is a column's name, after a minus if it descends.
	order string
	url   url.URL
}

// columns say how a table's rows are searched and sorted.
type columns[Row any] struct {
	// text is what a search looks at.
	text  func(Row) string
	sorts map[string]func(a, b Row) int
	// usual is the order unless another is asked for.
	usual string
	// size is the rows on a page, where that is not the default.
	size int64
}

func by[Row any, Key cmp.Ordered](key func(Row) Key) func(a, b Row) int {
	return func(a, b Row) int { return cmp.Compare(key(a), key(b)) }
}

// list applies the request's q, sort, page and size. Rows that compare equal keep their order.
func (c columns[Row]) list(r *request, rows []Row) listing[Row] {
	p := paging{
		Search: r.form.text("q"), order: cmp.Or(r.form.text("sort"), c.usual), url: *r.Request.URL,
		size: int(r.form.number("size", cmp.Or(c.size, defaultPageSize), 1, maxPageSize)),
	}
	if words := strings.Fields(strings.ToLower(p.Search)); len(words) > 0 {
		rows = slices.DeleteFunc(rows, func(row Row) bool {
			text := strings.ToLower(c.text(row))
			return slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
		})
	}
	name, descends := strings.CutPrefix(p.order, "-")
	switch compare := c.sorts[name]; {
	case compare == nil:
		r.form.refuse("sort must be one of %s, after a minus to descend.", strings.Join(slices.Sorted(maps.Keys(c.sorts)), ", "))
	case descends:
		slices.SortStableFunc(rows, func(a, b Row) int { return compare(b, a) })
	default:
		slices.SortStableFunc(rows, compare)
	}
	p.Total, p.Pages = len(rows), max((len(rows)+p.size-1)/p.size, 1)
	p.Page = min(int(r.form.number("page", 1, 1, math.MaxInt32)), p.Pages)
	return listing[Row]{p, append([]Row{}, rows[p.First()-1:p.Last()]...)}
}

// First and Last number the page's rows from 1.
func (p paging) First() int { return (p.Page-1)*p.size + 1 }
func (p paging) Last() int  { return min(p.Page*p.size, p.Total) }

// Turn returns the link to the page that lies some steps away, or nothing if there is none.
func (p paging) Turn(steps int) string {
	to := min(max(p.Page+steps, 1), p.Pages)
	if to == p.Page {
		return ""
	}
	return amend(p.url, "page", strconv.Itoa(to))
}

// Kept returns the query's values that a new search keeps.
func (p paging) Kept() map[string]string {
	kept := map[string]string{}
	for name, values := range p.url.Query() {
		if name != "q" && name != "page" && name != noticeField {
			kept[name] = values[0]
		}
	}
	return kept
}

// A heading is that of a column which can be sorted by.
type heading struct {
	Label, Link string
	// Sorted is a value of aria-sort, or empty.
	Sorted  string
	Numeric bool
}

// Text returns the heading of a column that sorts upwards first, and Number of one that sorts downwards first.
func (p paging) Text(name, label string) heading   { return p.heading(name, label, false) }
func (p paging) Number(name, label string) heading { return p.heading(name, label, true) }

func (p paging) heading(name, label string, numeric bool) heading {
	h, next := heading{Label: label, Numeric: numeric}, name
	switch {
	case p.order == name:
		h.Sorted, next = "ascending", "-"+name
	case p.order == "-"+name:
		h.Sorted = "descending"
	case numeric:
		next = "-" + name
	}
	h.Link = amend(p.url, "sort", next, "page", "")
	return h
}
