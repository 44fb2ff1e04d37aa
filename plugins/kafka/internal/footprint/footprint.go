// Package footprint estimates the memory of a request that waits for its answer.
package footprint

import (
	"reflect"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// smallBytes is the size up to which a request isn't worth measuring.
	smallBytes = 256
	// answerBytes is for the row of the response that answers a row of the request.
	answerBytes = 128
	// mapBytes is the least that a map of tags takes, and tagBytes what each tag adds.
	mapBytes = 336
	tagBytes = 64
)

// Measured is a response that knows how much memory it and its request hold.
type Measured struct {
	kmsg.Response
	Bytes int
}

// Measure returns resp, as a [Measured] unless the request was decoded from only a few bytes.
func Measure(req kmsg.Request, encodedBytes int, resp kmsg.Response) kmsg.Response {
	if encodedBytes <= smallBytes {
		return resp
	}
	return &Measured{Response: resp, Bytes: encodedBytes + beyond(reflect.ValueOf(req))}
}

// beyond returns the memory that v points to. Bytes are left out, since they point into the encoded request.
func beyond(v reflect.Value) (bytes int) {
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			bytes = int(v.Type().Elem().Size()) + beyond(v.Elem())
		}
	case reflect.String:
		bytes = v.Len()
	case reflect.Map:
		if v.Len() > 0 {
			bytes = mapBytes + v.Len()*tagBytes
		}
	case reflect.Struct:
		for i := range v.NumField() { //nolint:modernize // Fields would also describe each field, which costs more than the rest.
			bytes += beyond(v.Field(i))
		}
	case reflect.Slice:
		if row := v.Type().Elem(); row.Kind() != reflect.Uint8 {
			bytes = v.Len() * (int(row.Size()) + answerBytes)
			for i := range v.Len() {
				bytes += beyond(v.Index(i))
			}
		}
	default:
	}
	return bytes
}
