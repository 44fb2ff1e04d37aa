package site

import (
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/klamm/klamm/internal/human"
)

// number and whole let templates format any kind of number, or a pointer to one.
func number(v any) float64 {
	return reflect.Indirect(reflect.ValueOf(v)).Convert(reflect.TypeFor[float64]()).Float()
}

func whole(v any) int64 {
	return reflect.Indirect(reflect.ValueOf(v)).Convert(reflect.TypeFor[int64]()).Int()
}

func plural(n any, noun string) string { return human.Count(whole(n), noun) }
func formatBytes(v any) string         { return human.Size(whole(v)) }

func formatCount(v any) string {
	digits, _, _ := strings.Cut(plural(v, ""), " ")
	return digits
}

// formatRate abbreviates a number that need not be exact.
func formatRate(v any) string {
	n, units := number(v), []string{"", "k", "M", "G", "T"}
	for ; n >= 999.5 && len(units) > 1; units = units[1:] {
		n /= 1000
	}
	if n >= 100 {
		n = math.Round(n)
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", n), ".0") + units[0]
}

// formatSpan takes seconds.
func formatSpan(v any) string {
	switch seconds := number(v); {
	case seconds == 0:
		return "0s"
	case seconds < 0.001:
		return formatRate(seconds*1e6) + "µs"
	case seconds < 0.01:
		return formatRate(seconds*1e3) + "ms"
	default:
		return human.Span(int64(seconds * 1000))
	}
}

// formatWhen writes Unix milliseconds in UTC.
func formatWhen(millis int64) string {
	if millis < 0 {
		return "no timestamp"
	}
	return time.UnixMilli(millis).UTC().Format("2006-01-02 15:04:05.000")
}

func percent(part, all any) string {
	if number(all) <= 0 {
		return "0%"
	}
	return fmt.Sprintf("%.0f%%", 100*number(part)/number(all))
}

// meaning says what the number in a key of milliseconds or bytes comes to, where that helps.
func meaning(key string, value *string) string {
	if value == nil {
		return ""
	}
	switch n, err := strconv.ParseInt(*value, 10, 64); {
	case err != nil:
	case n == math.MaxInt64, n == -1 && strings.Contains(key, "retention"):
		return "no limit"
	case n >= 1000 && strings.HasSuffix(key, ".ms"):
		return human.Span(n)
	case n >= 1024 && strings.HasSuffix(key, ".bytes"):
		return formatBytes(n)
	}
	return ""
}
