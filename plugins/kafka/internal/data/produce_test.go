package data

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestCostlyProduceYieldsAndThenGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const each = 4 * time.Millisecond
		batches, yields := 0, 0
		for p := (&produce{service: &service{yield: func() { yields++ }}}); p.takeTurns(); batches++ {
			time.Sleep(each)
		}
		if want := int(maxUnpackTime/each) + 1; batches != want || yields != want/3 {
			t.Errorf("%d batches with %d yields, want %d with a yield before every third", batches, yields, want)
		}
	})
}

func TestProduceWithRowsButNoBatchesIsRefused(t *testing.T) {
	req := kmsg.ProduceRequest{Version: 9, Topics: []kmsg.ProduceRequestTopic{{Partitions: make([]kmsg.ProduceRequestTopicPartition, 2*spareRows)}}}
	if err := new(produceRequest).decode(req.AppendTo(nil), 9); !errors.Is(err, errTooManyRows) {
		t.Errorf("got %v", err)
	}
}
