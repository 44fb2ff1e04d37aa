package producer

import (
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/plugins/tools/internal/console"
)

func FuzzLinesDoNotDependOnHowTheyAreRead(f *testing.F) {
	for _, seed := range []string{"", "a", "a\r\nb\rc\n\n\r\r\nd", "12345678\n123456789\r\nx\n123456789", "a:1,\tk\tv"} {
		f.Add(seed)
	}
	const most = 8
	s := readSyntax(console.NewProperties("reader", map[string]string{"parse.key": "true", "parse.headers": "true", "null.marker": ""}))
	f.Fuzz(func(t *testing.T, input string) {
		var want []string
		for line := range strings.Lines(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(input)) {
			if line = strings.TrimSuffix(line, "\n"); len(line) > most {
				line = errLongLine.Error()
			}
			want = append(want, line)
		}
		for _, wrap := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.DataErrReader} {
			var got []string
			for line, err := range lines(t.Context(), wrap(strings.NewReader(input)), most) {
				if err != nil {
					line = []byte(err.Error())
				} else if line == nil {
					t.Error("an empty line would be a tombstone")
				}
				got = append(got, string(line))
				_ = s.parse(line, new(kgo.Record))
			}
			if !slices.Equal(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
		}
	})
}
