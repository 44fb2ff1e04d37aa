// Package human writes numbers, times, JSON and users' text for an operator to read.
package human

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// Count writes "1 record" or "12,000 records".
func Count[N int | int32 | int64](n N, noun string) string {
	digits := strconv.FormatInt(int64(n), 10)
	for at := len(digits) - 3; at > 0 && digits[at-1] != '-'; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	if n != 1 {
		noun += "s"
	}
	return digits + " " + noun
}

// Size writes "512 B" or "1.5 MiB".
func Size(bytes int64) string {
	value, unit := float64(bytes), "B"
	for _, next := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if max(value, -value) >= 1024 {
			value, unit = value/1024, next
		}
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + " " + unit
}

// Span writes a number of milliseconds in its largest unit and the next: "6d 23h", "45s".
func Span(millis int64) string {
	units := []struct {
		name   string
		millis int64
	}{{"y", 365 * 86_400_000}, {"d", 86_400_000}, {"h", 3_600_000}, {"m", 60_000}, {"s", 1000}}
	for i, unit := range units {
		if millis < unit.millis {
			continue
		}
		text := fmt.Sprint(millis/unit.millis, unit.name)
		if rest := millis % unit.millis; i+1 < len(units) && rest >= units[i+1].millis {
			text += fmt.Sprint(" ", rest/units[i+1].millis, units[i+1].name)
		}
		return text
	}
	return fmt.Sprint(millis, "ms")
}

// Relative writes a Unix time in milliseconds as seen from now: "in 5m", "3h 10m ago", "now".
func Relative(at, now int64) string {
	switch {
	case at-1000 >= now:
		return "in " + Span(at-now)
	case at <= now-1000:
		return Span(now-at) + " ago"
	}
	return "now"
}

// Time writes a Unix time in milliseconds, in UTC.
func Time(millis int64) string { return time.UnixMilli(millis).UTC().Format("2006-01-02 15:04:05 UTC") }

// Offsets writes the range [from, below): "offsets 0-99", "offset 7".
func Offsets(from, below int64) string {
	switch {
	case below <= from:
		return "no offsets"
	case below == from+1:
		return fmt.Sprint("offset ", from)
	}
	return fmt.Sprintf("offsets %d-%d", from, below-1)
}

// Numbered writes ascending numbers after their noun: "broker 3", "partitions 0-4, 7". It gives a long list's length.
func Numbered[N ~int32](noun string, numbers []N) string {
	const maxRuns = 6
	var runs []string
	for i := 0; i < len(numbers); i++ {
		if len(runs) == maxRuns {
			return fmt.Sprintf("%ss %s and %d more", noun, strings.Join(runs, ", "), len(numbers)-i)
		}
		first := numbers[i]
		for i+1 < len(numbers) && numbers[i+1] == numbers[i]+1 {
			i++
		}
		if runs = append(runs, fmt.Sprint(first)); numbers[i] != first {
			runs[len(runs)-1] += fmt.Sprint("-", numbers[i])
		}
	}
	if len(numbers) != 1 {
		noun += "s"
	}
	return noun + " " + strings.Join(runs, ", ")
}

// Text keeps what others wrote from breaking a table or steering a terminal.
func Text(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// JSON writes a command's result, indented. It is not for a web page: <, > and & stay as they are.
func JSON(w io.Writer, v any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(v)
}
