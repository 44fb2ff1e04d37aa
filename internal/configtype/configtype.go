// Package configtype parses and checks config values as Kafka's ConfigDef does.
package configtype

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Forever is what a count of milliseconds becomes when a time.Duration cannot hold it.
const Forever = time.Duration(math.MaxInt64)

// A Type says how text becomes a Go value.
type Type int8

// The types, with the Go type that [Rule.Parse] returns for each.
const (
	String   Type = iota // string
	Password             // string
	Bool                 // bool
	Int                  // int32
	Long                 // int64
	Double               // float64
	List                 // []string
	Millis               // time.Duration
)

// String returns Kafka's name for the type.
func (t Type) String() string {
	return [...]string{"STRING", "PASSWORD", "BOOLEAN", "INT", "LONG", "DOUBLE", "LIST", "LONG"}[t]
}

// A Rule is a type and the values of it that are allowed.
type Rule struct {
	Type     Type
	Min, Max *float64
	// Choices bind a string, or each item of a list.
	Choices []string
	Check   func(string) error
}

// Parse trims text, converts it and checks it. A number is multiplied by scale first, which lets
// log.retention.hours obey the rule of log.retention.ms. The error gives only the reason.
func (r Rule) Parse(text string, scale int64) (any, error) {
	text = strings.TrimSpace(text)
	value, err := r.convert(text, scale)
	if err == nil && r.Check != nil {
		err = r.Check(text)
	}
	return value, err
}

func (r Rule) convert(text string, scale int64) (any, error) {
	switch r.Type {
	case Bool:
		if !strings.EqualFold(text, "true") && !strings.EqualFold(text, "false") {
			return nil, reason("Expected value to be either true or false")
		}
		return strings.EqualFold(text, "true"), nil
	case Int:
		n, err := r.integer(text, 32, 1)
		return int32(n), err
	case Long:
		return r.integer(text, 64, scale)
	case Millis:
		n, err := r.integer(text, 64, scale)
		return time.Duration(saturate(n, int64(time.Millisecond))), err
	case Double:
		f, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(f) || math.IsInf(f, 0) || strings.Contains(text, "_") {
			return nil, reason("Not a number of type DOUBLE")
		}
		return f, r.inRange(f, 1)
	case List:
		items := Split(text)
		return items, r.chosen(items...)
	default:
		return text, r.chosen(text)
	}
}

func (r Rule) integer(text string, bits int, scale int64) (int64, error) {
	n, err := strconv.ParseInt(text, 10, bits)
	switch {
	case errors.Is(err, strconv.ErrRange):
		return 0, reason(fmt.Sprintf("Not a number of type %s, whose largest is %d", r.Type, int64(1)<<(bits-1)-1))
	case err != nil:
		return 0, reason("Not a number of type " + r.Type.String())
	case n < 0 && scale > 1:
		n = -1 // "No limit" is the same in every unit.
	default:
		n = saturate(n, scale)
	}
	return n, r.inRange(float64(n), float64(scale))
}

func saturate(n, scale int64) int64 {
	switch {
	case n > math.MaxInt64/scale:
		return math.MaxInt64
	case n < math.MinInt64/scale:
		return math.MinInt64
	}
	return n * scale
}

func (r Rule) inRange(n, scale float64) error {
	inUnit := func(bound float64, round func(float64) float64) string {
		if scale > 1 && bound > 0 {
			bound = round(bound / scale)
		}
		return Format(bound)
	}
	switch {
	case r.Min != nil && n < *r.Min:
		return reason("Value must be at least " + inUnit(*r.Min, math.Ceil))
	case r.Max != nil && n > *r.Max:
		return reason("Value must be no more than " + inUnit(*r.Max, math.Floor))
	}
	return nil
}

func (r Rule) chosen(items ...string) error {
	for _, item := range items {
		if r.Choices != nil && !slices.Contains(r.Choices, item) {
			return reason("String must be one of: " + r.Allowed())
		}
	}
	return nil
}

// Allowed describes the rule's range or choices in a few words, or returns "".
func (r Rule) Allowed() string {
	switch {
	case r.Min != nil && r.Max != nil:
		return Format(*r.Min) + " to " + Format(*r.Max)
	case r.Min != nil:
		return "at least " + Format(*r.Min)
	case r.Max != nil:
		return "at most " + Format(*r.Max)
	}
	choices := slices.Clone(r.Choices)
	if at := slices.Index(choices, ""); at >= 0 {
		choices[at] = "empty"
	}
	return strings.Join(choices, ", ")
}

// Split returns the trimmed items of a comma-separated list, leaving out empty ones.
func Split(list string) []string {
	var items []string
	for item := range strings.SplitSeq(list, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// Format writes a value so that [Rule.Parse] reads it back.
func Format(value any) string {
	switch v := value.(type) {
	case []string:
		return strings.Join(v, ",")
	case float64:
		if v == math.MaxFloat64 {
			return "1.7976931348623157E308" // Kafka's "no limit", as Java prints it.
		}
		return strconv.FormatFloat(v, 'f', -1, 64)
	case time.Duration:
		switch {
		case v == Forever:
			return Format(int64(math.MaxInt64))
		case v < 0:
			return Format(min(v.Milliseconds(), -1))
		}
		return Format(v.Milliseconds())
	}
	return fmt.Sprint(value)
}

// A reason is worded as Kafka words it, capital included, because clients show it to people who
// search for it.
type reason string

func (r reason) Error() string { return string(r) }
