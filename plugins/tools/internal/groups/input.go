package groups

import (
	"bytes"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/klamm/klamm/plugins/tools/internal/tool"
)

func (o *options) fromFile(s *tool.Session) (strategy, error) {
	data, err := s.ReadFile("from-file")
	if err != nil {
		return nil, err
	}
	plans, err := parseCSV(data, o.groups)
	if err != nil {
		return nil, fmt.Errorf("--from-file: %w", err)
	}
	o.inFile = slices.Sorted(maps.Keys(plans))
	return func(ctx context.Context, group string, _ map[tool.Partition]commit) (targets, error) {
		if plans[group] == nil && len(o.groups) > 0 {
			return nil, errors.New("the file has no line for it")
		}
		return clamp(ctx, s, plans[group])
	}, nil
}

// parseCSV reads lines of group,topic,partition,offset. If just one group is named, they may leave it out.
func parseCSV(data []byte, named []string) (map[string]targets, error) {
	reader := csv.NewReader(bytes.NewReader(data))
	reader.FieldsPerRecord = -1
	plans := map[string]targets{}
	for {
		fields, err := reader.Read()
		switch {
		case errors.Is(err, io.EOF) && len(plans) == 0:
			return nil, errors.New("the file is empty")
		case errors.Is(err, io.EOF):
			return plans, nil
		case err != nil:
			return nil, err
		case len(fields) == 1 && strings.TrimSpace(fields[0]) == "":
			continue
		case len(fields) == 3 && len(named) == 1:
			fields = append([]string{named[0]}, fields...)
		}
		line, _ := reader.FieldPos(0)
		if len(fields) != 4 {
			return nil, fmt.Errorf("line %d is not group,topic,partition,offset or, with one --group, topic,partition,offset", line)
		}
		number, numberErr := strconv.ParseInt(strings.TrimSpace(fields[2]), 10, 32)
		offset, offsetErr := strconv.ParseInt(strings.TrimSpace(fields[3]), 10, 64)
		if numberErr != nil || offsetErr != nil {
			return nil, fmt.Errorf("line %d must end with two numbers, the partition and the offset", line)
		}
		group, p := fields[0], tool.Partition{Topic: strings.TrimSpace(fields[1]), Number: int32(number)}
		if plans[group] == nil {
			plans[group] = targets{}
		}
		if earlier, ok := plans[group][p]; ok && earlier != offset {
			return nil, fmt.Errorf("line %d gives %s a second offset", line, p)
		}
		plans[group][p] = offset
	}
}

func parseDatetime(text string) (time.Time, error) {
	for _, zone := range []string{"", "Z07:00", "Z0700", "Z07"} {
		if at, err := time.Parse("2006-01-02T15:04:05"+zone, text); err == nil {
			return at, nil
		}
	}
	return time.Time{}, fmt.Errorf("--to-datetime %q is not a time such as 2026-01-31T08:00:00.000 or 2026-01-31T09:00:00+01:00", text)
}
