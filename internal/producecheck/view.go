package producecheck

import (
	"fmt"
	"slices"

	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage/batch"
)

// A call ends with the record that reaches either of the first two.
const (
	maxRecords = 4096
	maxBytes   = 1 << 20
	maxHeaders = 1 << 20
)

// A view shows a batch as a plugin's records, which point into the batch unless it is compressed.
type view struct {
	plain           []byte
	records, narrow []sdk.Record
	headers         []sdk.Header
}

func (v *view) small() bool { return cap(v.plain) <= 4*maxBytes && cap(v.headers) <= 16*maxRecords }

// each calls show for runs of b's records, with the parts that needs names.
func (v *view) each(b batch.View, needs sdk.Fields, show func([]sdk.Record) error) (err error) {
	if b.Codec() != batch.None {
		// A copy, so that a slow check holds none of the broker's few buffers for unpacking.
		if b, err = b.Unpacked(v.plain); err != nil {
			return err
		}
		v.plain = b
	}
	v.records, v.headers = v.records[:0], v.headers[:0]
	size := 0
	for r, err := range b.Records() {
		if err != nil {
			return err
		}
		if len(v.records) == maxRecords || size >= maxBytes {
			if err := show(v.records); err != nil {
				return err
			}
			v.records, v.headers, size = v.records[:0], v.headers[:0], 0
		}
		v.records = append(v.records, sdk.Record{})
		shown := &v.records[len(v.records)-1]
		shown.Offset, shown.Timestamp, shown.Keyless, shown.Tombstone = r.Offset, r.Timestamp, r.Key == nil, r.Value == nil
		if needs&sdk.NeedKey != 0 {
			shown.Key, size = r.Key, size+len(r.Key)
		}
		if needs&sdk.NeedValue != 0 {
			shown.Value, size = r.Value, size+len(r.Value)
		}
		if needs&sdk.NeedHeaders != 0 && r.Headers != nil {
			first := len(v.headers)
			for key, value := range r.Headers.All() {
				if len(v.headers) == maxHeaders {
					return fmt.Errorf("%w: record %d has too many headers to show to a produce check", batch.ErrInvalid, r.Offset)
				}
				v.headers = append(v.headers, sdk.Header{Key: key, Value: value})
			}
			shown.Headers, size = slices.Clip(v.headers[first:]), size+len(r.Headers)
		}
	}
	return show(v.records)
}

// only takes from records the parts that other checks asked for.
func (v *view) only(records []sdk.Record, needs, all sdk.Fields) []sdk.Record {
	if needs == all {
		return records
	}
	v.narrow = append(v.narrow[:0], records...)
	for i := range v.narrow {
		r := &v.narrow[i]
		if needs&sdk.NeedKey == 0 {
			r.Key = nil
		}
		if needs&sdk.NeedValue == 0 {
			r.Value = nil
		}
		if needs&sdk.NeedHeaders == 0 {
			r.Headers = nil
		}
	}
	return v.narrow
}
