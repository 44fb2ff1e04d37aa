// Package checkpoint reads and writes Kafka's checkpoint files: a line with the version 0, a line with the number of
// rows, and then the rows, each a few fields with spaces between.
package checkpoint

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// Encode returns a file with the rows, to each of which appendRow gives its text.
func Encode[Row any](rows []Row, appendRow func([]byte, Row) []byte) []byte {
	data := fmt.Appendf(nil, "0\n%d\n", len(rows))
	for _, row := range rows {
		data = append(appendRow(data, row), '\n')
	}
	return data
}

// Decode calls row with the fields of each row, which must number width.
func Decode(data []byte, width int, row func(fields []string) error) error {
	text, whole := strings.CutSuffix(string(data), "\n")
	lines := strings.Split(text, "\n")
	if !whole || len(lines) < 2 {
		return errors.New("the file is cut short")
	}
	if strings.TrimSpace(lines[0]) != "0" {
		return errors.New("line 1: the version isn't 0")
	}
	if count, err := strconv.Atoi(strings.TrimSpace(lines[1])); err != nil || count != len(lines)-2 {
		return fmt.Errorf("line 2: the count isn't that of the %d rows", len(lines)-2)
	}
	for i, line := range lines[2:] {
		fields := strings.Fields(line)
		if len(fields) != width {
			return fmt.Errorf("line %d: %d fields in place of %d", i+3, len(fields), width)
		}
		if err := row(fields); err != nil {
			return fmt.Errorf("line %d: %w", i+3, err)
		}
	}
	return nil
}
