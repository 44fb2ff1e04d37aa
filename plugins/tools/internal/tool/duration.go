package tool

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// ParseDuration reads ISO 8601 as Java's Duration does, but for a sign.
func ParseDuration(text string) (time.Duration, error) {
	const longest = 200 * 365 * 24 * time.Hour // It fits a Duration, and is before any record.
	parts := regexp.MustCompile(`(?i)^P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d*)?)S)?)?$`).FindStringSubmatch(text)
	if parts == nil || strings.Join(parts[1:], "") == "" {
		return 0, fmt.Errorf("%q is not a duration such as PT90S, PT1H30M or P2DT12H", text)
	}
	var sum float64
	for i, unit := range []time.Duration{24 * time.Hour, time.Hour, time.Minute, time.Second} {
		n, _ := strconv.ParseFloat(parts[i+1], 64) // A part that is left out counts as 0.
		sum += n * float64(unit)
	}
	return time.Duration(min(sum, float64(longest))), nil
}
