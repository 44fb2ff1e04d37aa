package groups

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/plugins/tools/internal/tool"
)

// missing fills a cell, so that a script that splits at spaces counts right.
const missing = "-"

// A column has the least width that Kafka's script gives it. One that grows fits its widest cell.
type column struct {
	title string
	width int
	grows bool
	hide  bool
}

type table struct {
	columns []column
	rows    [][]string
}

// add takes a cell for each column, hidden or not. A nil pointer and an empty text are missing.
func (t *table) add(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		switch v := cell.(type) {
		case *int32:
			cell = valueOf(v)
		case *int64:
			cell = valueOf(v)
		case *string:
			cell = valueOf(v)
		}
		if texts[i] = human.Text(fmt.Sprint(cell)); texts[i] == "" {
			texts[i] = missing
		}
	}
	t.rows = append(t.rows, texts)
}

func valueOf[T any](p *T) any {
	if p == nil {
		return missing
	}
	return *p
}

func (t *table) print(s *tool.Session) {
	titles := make([]string, len(t.columns))
	for i := range t.columns {
		c := &t.columns[i]
		titles[i] = c.title
		for _, row := range t.rows {
			if c.grows {
				c.width = max(c.width, utf8.RuneCountInString(row[i]))
			}
		}
	}
	for _, row := range append([][]string{titles}, t.rows...) {
		var cells []string
		for i, c := range t.columns {
			if !c.hide {
				cells = append(cells, fmt.Sprintf("%-*s", c.width, row[i]))
			}
		}
		s.Printf("%s\n", strings.Join(cells, " "))
	}
}

// fitted is a column of names.
func fitted(title string) column { return column{title: title, width: 15, grows: true} }

func fixed(title string, width int) column { return column{title: title, width: width} }

func (c column) onlyIf(shown bool) column {
	c.hide = !shown
	return c
}
