package tool

import (
	"testing"

	"github.com/klamm/klamm/internal/bom"
)

func FuzzDecodeList(f *testing.F) {
	f.Add([]byte(`{"version": 1, "partitions": [{"topic": "t", "partition": 0}]}`))
	f.Add([]byte("\xff\xfe{"))
	f.Add([]byte(`{"partitions": [null, 1]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if list, err := decodeList[Partition](bom.Strip(data), "partitions", []string{"topic", "partition"}); (err == nil) == (len(list) == 0) {
			t.Errorf("got %v and %v, want either a list or an error", list, err)
		}
	})
}
