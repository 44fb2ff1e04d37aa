package render

import (
	"encoding/json"
	"testing"
	"unicode/utf8"
)

func TestDecodersPrintWhatJavaDoes(t *testing.T) {
	for _, c := range []struct{ class, data, want string }{
		{"ShortDeserializer", "\xff\xfe", "-2"},
		{"org.apache.kafka.tools.api.LongDecoder", "\x00\x00\x00\x00\x00\x00\x01\x00", "256"},
		{"Boolean", "\x01", "true"},
		{"Float", "\x4b\x18\x96\x80", "1.0E7"},
		{"Double", "\x40\x00\x00\x00\x00\x00\x00\x00", "2.0"},
		{"Bytes", "a\\\xff", `a\x5C\xFF`},
		{"String", "\xe2\x82a\xed\xa0\x80\xc0\x80", "\ufffda\ufffd\ufffd\ufffd"},
	} {
		decode, err := DecoderOf(c.class)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := decode(nil, []byte(c.data)); string(got) != c.want || err != nil {
			t.Errorf("%s of %q gives %q, %v; want %q", c.class, c.data, got, err, c.want)
		}
	}
}

func FuzzJSONKeepsAnyData(f *testing.F) {
	f.Add([]byte("\"\\\b\t\n\v\f\r\x1f\x7f é"))
	f.Add([]byte("\xf0\x9f"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var got struct {
			Text string
			Data struct{ Base64 []byte }
		}
		field, back := "data", func() string { return string(got.Data.Base64) }
		if utf8.Valid(data) {
			field, back = "text", func() string { return got.Text }
		}
		if err := json.Unmarshal(Line(nil, Object{field, Data(data)}), &got); err != nil || back() != string(data) {
			t.Errorf("%q came back as %q: %v", data, back(), err)
		}
		if !utf8.Valid(Text(nil, data)) {
			t.Errorf("the text of %q is not UTF-8", data)
		}
	})
}
