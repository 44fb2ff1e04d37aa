package console_test

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/brokertest"
)

// startOrders has ten records in one batch, a minute apart. The last is a minute old.
func startOrders(t *testing.T) (*brokertest.Broker, *visitor) {
	b := brokertest.Start(t, options())
	b.CreateTopic(topic("orders", 2, 1))
	v := visit(t, b)
	var records []*kgo.Record
	for i := range 10 {
		records = append(records, &kgo.Record{Topic: "orders", Value: []byte("x"), Timestamp: time.Now().Add(time.Duration(i-10) * time.Minute)})
	}
	v.produce(records...)
	return b, v
}

func TestLagInTimeIsTheAgeOfTheOldestUnreadRecord(t *testing.T) {
	t.Parallel()
	began := time.Now()
	_, v := startOrders(t)
	for offset, minutes := range map[int64]float64{0: 10, 7: 3, 10: 0, 99: 0} {
		v.commit("billing", "orders", 0, offset)
		got := fetch[struct {
			Lag     float64
			Seconds float64 `json:"lag_seconds"`
		}](v, "/group?id=billing")
		if late := got.Seconds - 60*minutes; got.Lag != minutes || late < 0 || late > time.Since(began).Seconds()+1 || minutes == 0 && late != 0 {
			t.Errorf("at offset %d the lag is %+v, and not %v records and minutes", offset, got, minutes)
		}
	}
}

func TestResetCommitsWhatWasPreviewed(t *testing.T) {
	t.Parallel()
	_, v := startOrders(t)
	v.commit("billing", "orders", 0, 6)
	v.get("/group/reset?id=billing").ok("A preview changes nothing")
	for query, want := range map[string]string{
		"to=earliest": "Reads 6 records again", "to=latest": "Skips 4 records", "to=shift&shift=-2": "Reads 2 records again",
		"to=shift&shift=99": "Skips 4 records", "to=offset&offset=7&topic=orders&partition=0": "Skips 1 record",
		fmt.Sprint("to=time&time=", time.Now().UnixMilli()): "Skips 4 records", "to=time&time=2020-01-01": "Reads 6 records again",
	} {
		v.get("/group/reset?id=billing&" + query).ok(want)
	}
	v.get("/group/reset?id=billing&to=offset").want(http.StatusBadRequest, "offset needs a number")
	v.submit("/group/reset?id=billing").want(http.StatusBadRequest, "preview it again")
	if at := v.committed("billing", "orders", 0); at != 6 {
		t.Fatalf("a preview moved the group to %d", at)
	}

	preview := v.get("/group/reset?id=billing&to=latest")
	v.produce(&kgo.Record{Topic: "orders"})
	v.confirm(preview).ok("The offsets were reset", "Lag in records 1 ")
	v.post("/api/v1/group/reset?id=billing", v.get("/api/v1/group/reset?id=billing&to=earliest").body).ok()
	if at := v.committed("billing", "orders", 0); at != 0 {
		t.Errorf("the group is at %d", at)
	}
}

func TestGroupWithMembersIsShownAndLeftAlone(t *testing.T) {
	t.Parallel()
	b, v := startOrders(t)
	v.commit("billing", "orders", 0, 2)
	consumer, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()), kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("orders"),
		kgo.ClientID("<u>worker"), kgo.DisableAutoCommit())
	check(t, err)
	defer consumer.Close()
	v.shows("/group?id=billing", "orders partitions 0-1").ok("Stable", "orders 0 <u>worker 2 10 8", "orders 1 <u>worker none").lacks("<u>")
	v.get("/groups?topic=orders").ok("billing")
	v.get("/groups?topic=other").ok().lacks("billing")
	v.confirm(v.get("/group/reset?id=billing&to=latest")).want(http.StatusConflict, "Stop its consumers first")
	v.confirm(v.get("/group/delete?id=billing")).want(http.StatusConflict, "Stop its consumers first")
	v.get("/topics/__consumer_offsets/messages?key=billing").ok(`"topic" : "orders"`, `"offset" : 2`, `"client_id" : "<u>worker"`, `"orders" : [ 0 , 1 ]`)
}

func TestAnyGroupIDWorks(t *testing.T) {
	t.Parallel()
	_, v := startOrders(t)
	for _, id := range []string{"..", "a/b?c=d&e#f%", `"><u>x`, " spaced + ü", "bad\xff"} {
		v.commit(id, "orders", 0, 3)
		query := "?id=" + url.QueryEscape(id)
		v.get("/groups").ok().lacks("<u>")
		v.get("/group" + query).ok("Lag in records 7").lacks("<u>")
		v.confirm(v.get("/group/reset" + query + "&to=latest").lacks("<u>")).ok("Lag in records 0")
		v.confirm(v.get("/group/delete"+query).lacks("<u>")).ok("The group was deleted", "There is no group")
		v.get("/group"+query).want(http.StatusNotFound, "There is no group").lacks("<u>")
	}
}
