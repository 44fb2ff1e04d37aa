// Package render writes a record's bytes and fields as Kafka's tools do: JSON as Jackson spells it, and text as Java decodes it.
package render

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"unicode/utf8"
)

// An Object holds names and values in turn, and keeps their order.
type Object []any

// Data is a key or value of a record. In JSON it is null, a string, or {"base64": "..."} if it isn't UTF-8.
type Data []byte

// List converts each item for [JSON].
func List[T any](items []T, convert func(T) any) []any {
	list := make([]any, len(items))
	for i, item := range items {
		list[i] = convert(item)
	}
	return list
}

// JSON appends a value on one line. A []byte becomes base64. It panics on a type that it doesn't know.
func JSON(dst []byte, value any) []byte {
	switch v := value.(type) {
	case nil:
		return append(dst, "null"...)
	case bool:
		return strconv.AppendBool(dst, v)
	case int:
		return strconv.AppendInt(dst, int64(v), 10)
	case int16:
		return strconv.AppendInt(dst, int64(v), 10)
	case int32:
		return strconv.AppendInt(dst, int64(v), 10)
	case int64:
		return strconv.AppendInt(dst, v, 10)
	case string:
		return quote(dst, []byte(v))
	case *string:
		if v == nil {
			return JSON(dst, nil)
		}
		return quote(dst, []byte(*v))
	case []byte:
		if v == nil {
			return JSON(dst, nil)
		}
		return append(base64.StdEncoding.AppendEncode(append(dst, '"'), v), '"')
	case Data:
		if v == nil {
			return JSON(dst, nil)
		}
		if !utf8.Valid(v) {
			return JSON(dst, Object{"base64", []byte(v)})
		}
		return quote(dst, v)
	case []int32:
		return array(dst, v)
	case []string:
		return array(dst, v)
	case []any:
		return array(dst, v)
	case Object:
		dst = append(dst, '{')
		for i := 0; i < len(v); i += 2 {
			if i > 0 {
				dst = append(dst, ',')
			}
			dst = JSON(append(JSON(dst, v[i]), ':'), v[i+1])
		}
		return append(dst, '}')
	}
	panic(fmt.Sprintf("render: no JSON for a %T", value))
}

// Line is [JSON] and a line break.
func Line(dst []byte, o Object) []byte { return append(JSON(dst, o), '\n') }

func array[T any](dst []byte, items []T) []byte {
	dst = append(dst, '[')
	for i, item := range items {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = JSON(dst, item)
	}
	return append(dst, ']')
}

func quote(dst, text []byte) []byte {
	if !utf8.Valid(text) {
		text = Text(nil, text)
	}
	dst = append(dst, '"')
	for _, c := range text {
		switch {
		case c == '"' || c == '\\':
			dst = append(dst, '\\', c)
		case c >= ' ':
			dst = append(dst, c)
		case c >= '\b' && c <= '\r' && c != '\v':
			dst = append(dst, '\\', "btn fr"[c-'\b'])
		default:
			dst = fmt.Appendf(dst, `\u%04X`, c)
		}
	}
	return append(dst, '"')
}
