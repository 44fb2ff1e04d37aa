package console_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/sdk"
)

func TestConfigShowsLayersAndGoesBack(t *testing.T) {
	t.Parallel()
	o := options()
	o.Settings["log.retention.hours"] = "100"
	b := brokertest.Start(t, o)
	b.CreateTopic(topic("orders", 1, 1))
	v := visit(t, b)
	const config = "/topics/orders/config"
	change := func(path, key, value string) answer { return v.submit(path+"/preview?key="+key, "value", value) }

	v.confirm(change("/config", "log.retention.ms", "7200000").ok("there are no figures")).ok("The change was saved")
	change(config, "retention.ms", "soon").want(http.StatusBadRequest, "soon", "New value")
	preview := change(config, "retention.ms", "3600000").ok("retention.ms 7200000 (2h) 3600000 (1h)")
	v.get(config).ok("cluster log.retention.ms = 7200000 (2h) in force")
	v.confirm(preview).ok("The change was saved", "topic 3600000 (1h) in force", "cluster log.retention.ms = 7200000 (2h) overridden", "static log.retention.hours = 100")
	v.get(config + "/edit?key=retention.ms").ok("Preview removing it")
	v.submit(config+"/preview?key=retention.ms", "unset", "true").ok("3600000 (1h) log.retention.ms = 7200000 (2h) inherited")
	v.post("/api/v1"+config, `{"set":{"retention.ms":"5400000","max.message.bytes":"4096"}}`).ok()

	v.get("/history").ok("log.retention.ms : not set → 7200000", "retention.ms : 3600000 (1h) → 5400000")
	own := fetch[struct{ Rows []struct{ Number any } }](v, "/history?kind=topic&name=orders").Rows
	if len(own) != 2 {
		t.Fatalf("the topic's history is %v", own)
	}
	v.confirm(v.get("/history/2/restore").ok("max.message.bytes 4096", "5400000 (1h 30m) 3600000 (1h)")).ok("restored", "topic 3600000")
	v.get(config + "?q=max.message").ok().lacks("4096")
	v.get("/history/2/restore").ok("like that already")
	v.confirm(v.get("/history/2/restore?undo=true").ok("3600000 (1h) log.retention.ms = 7200000 (2h) inherited")).ok("cluster log.retention.ms = 7200000 (2h) in force")
	v.submit("/config/preview?key=log.retention.ms", "unset", "true").ok("log.retention.hours = 100 inherited")
	v.get("/history/99/restore").want(http.StatusNotFound, "no change")
}

func TestPictureShowsHoldsAndPreviewCountsWhatWouldGo(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options())
	b.CreateTopic(topic("orders", 1, 1, "cleanup.policy=delete,until-consumed", "plugin.until-consumed.groups=billing", "segment.ms=60000"))
	v := visit(t, b)
	for i := range 5 {
		v.produce(&kgo.Record{Topic: "orders", Value: []byte("x"), Timestamp: time.Now().Add(time.Duration(i-10) * time.Hour)})
	}
	v.commit("billing", "orders", 0, 3)

	page := v.shows("/topics/orders/segments", "until-consumed holds everything from offset 3").ok("billing", "5 segments", "Goes next 1 segment", "Retained 2 segments")
	if blocks := strings.Count(page.body, `rx="4"`); blocks != 5 {
		t.Errorf("the picture has %d blocks", blocks)
	}
	v.get("/topics/orders/segments?partition=1").want(http.StatusNotFound, "no partition 1")
	v.submit("/topics/orders/config/preview?key=retention.ms", "value", "3600000").ok("Records 3 would go for good", "Would be deleted 3", "Stays 2")
	v.post("/api/v1/topics/orders/config/preview", `{"set":{"retention.ms":"-1"}}`).ok(`"removed":{"records":0`)
	v.get("/topics/orders").ok("Records 5 ")
}

func TestPluginsShowHealthTimingsAndLogs(t *testing.T) {
	t.Parallel()
	o := options(kernel.Plugin(sdk.Plugin{Name: "grumpy", Retention: &sdk.Retention{Decide: func(ctx context.Context, _ sdk.Disk, _ []sdk.Cut) error {
		sdk.Logger(ctx).Warn("<u>thinking")
		return errors.New("<u>not today")
	}}}))
	o.Settings["log.retention.check.interval.ms"] = "50"
	b := brokertest.Start(t, o)
	b.CreateTopic(topic("orders", 1, 1, "cleanup.policy=grumpy"))
	v := visit(t, b)
	v.shows("/plugins", "Unhealthy on broker").ok("<u>not today", "until-consumed").lacks("<u>")
	v.get("/plugins/grumpy").ok("Used by orders", "WARN <u>thinking", "Mean time").lacks("<u>")
	v.get("/topics/orders/segments").ok("Cleanup is blocked", "<u>not today").lacks("<u>")
	v.get("/plugins/cheerful").want(http.StatusNotFound, "no broker has a plugin")
}
