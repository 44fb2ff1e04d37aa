//go:build interop

package console

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/tests/internal/fixture"
)

func TestConsoleInChromium(t *testing.T) {
	s := setScene(t)
	b := openTab(t, s.consoles[1])
	if *shots != "" {
		time.Sleep(time.Minute) // It only makes the charts worth looking at.
	}
	b.step("charts", readsCharts)
	b.step("keyboard", worksByKeyboard)
	b.step("theme", keepsItsTheme)
	b.step("records", showsRecordsAsText)
	b.step("tail", func(b *tab) { tailsATopic(b, s) })
	b.step("config", previewsSavesAndUndoes)
	b.step("reset", func(b *tab) { resetsAGroup(b, s) })
	b.step("pages", showsEveryPage)
	b.step("deletion", asksBeforeItDeletes)
	b.step("frozen", func(b *tab) { showsTheRestOfAFrozenCluster(b, s) })
	b.step("failure", func(b *tab) { noticesADeadBroker(b, s) })
}

func readsCharts(b *tab) {
	for _, page := range [][2]string{{"group", "/group?id=billing&window=5m"}, {"cluster", "/?window=5m"}} {
		fixture.Eventually(b, func() error {
			if b.open(page[1]); b.ask(`document.querySelector(".stroke")?.getBBox().height > 0`) != "true" {
				return fmt.Errorf("%s has no chart with a rise in it", page[1])
			}
			return nil
		})
		b.inspect(page[0])
	}
	run(b, chromedp.Focus(chromedp.CSS(".plot")))
	b.press(kb.ArrowLeft)
	b.shows(".plot output", "In ", "B/s", "Out ")
}

func worksByKeyboard(b *tab) {
	b.open("/")
	b.press("?")
	b.shows("dialog[open]", "Next and previous row")
	b.press("\x1b")
	b.pressThrough("gt")
	b.press("/")
	b.want(`document.activeElement.type`, "search")
	b.press("\bord") // Unlike a keyboard, chromedp types the slash although the page has taken that key.
	b.shows("tbody tr", "orders")
	b.want(`location.search + document.querySelectorAll("tbody tr").length`, "?q=ord1")
	b.press("\x1bj")
	b.pressThrough("\r")
	b.shows("h1", "orders")
	b.open("/topics/clicks?size=5")
	b.pressThrough("]")
	b.shows(".pager", "6–10 of 12")
}

func keepsItsTheme(b *tab) {
	const background = `getComputedStyle(document.querySelector(".card")).backgroundColor`
	b.open("/topics")
	light := b.ask(background)
	b.click("#theme")
	b.open("/groups")
	if dark := b.ask(background); dark == light {
		b.Errorf("both themes have the background %s", dark)
	}
	b.click("#theme")
	b.want(background, light)
}

func showsRecordsAsText(b *tab) {
	b.open("/topics/customers/messages")
	b.shows("#messages", markup, "binary 00 01 fe ff")
	b.press("j\rj\rj\r")
	b.shows("#messages", `"note": "<b>bold</b>"`, "of which the start is shown", "|....binary|")
	b.want(`document.querySelectorAll("main img, #messages b").length`, "0")
	b.inspect("odd-records")

	b.open("/topics/orders/messages")
	b.want(`document.querySelector("[name=offset]").checkVisibility()`, "false")
	run(b, chromedp.SendKeys(chromedp.CSS("[name=key]"), "order-1007"))
	b.pressThrough("\r")
	b.shows("#messages", `"id":1007`)
	b.want(`document.querySelectorAll(".message").length`, "1")
	b.open("/topics/orders/messages?limit=12")
	b.press("jj\r")
	b.inspect("messages")
}

func tailsATopic(b *tab, s *scene) {
	b.open("/topics/scratch/messages")
	b.shows("main", "There is no record here")
	b.click("#tail")
	b.shows("#tail-status", "Live")
	fixture.Produce(b, s.client, &kgo.Record{Topic: "scratch", Value: []byte(markup)})
	b.shows("#messages", markup)
	b.want(`document.querySelectorAll("main img").length`, "0")
	b.inspect("tail")
	b.click("#tail")
	b.shows("#tail-status", "stopped")
}

func previewsSavesAndUndoes(b *tab) {
	b.open("/topics/ledger/segments")
	b.shows("#picture", "9 segments", "until-consumed holds everything from offset")
	b.inspect("segments")
	b.open("/topics/ledger/config")
	b.clickThrough(`[aria-label="Change retention.ms"]`)
	b.inspect("config-edit")
	run(b, chromedp.SetValue(chromedp.CSS("[name=value]"), "475200000")) // Five and a half days.
	b.clickThrough("button.primary")
	b.shows("main", "would go for good", "Would be deleted 3", "Stays 6")
	b.inspect("config-preview")
	b.clickThrough("button.primary")
	b.shows("main", "The change was saved", "5d 12h")
	b.click(".settings tr:nth-child(3) summary")
	b.inspect("config")
	b.open("/topics/ledger/segments")
	b.shows("#picture", "6 segments")
	b.inspect("segments-after")

	b.open("/history")
	b.inspect("history")
	b.clickThrough(`[aria-label^="Roll back to before"]`)
	b.inspect("restore")
	b.clickThrough("button.primary")
	b.shows("main", "The config was restored", "retention.ms 864000000")
}

func resetsAGroup(b *tab, s *scene) {
	b.open("/group?id=" + url.QueryEscape("../"+markup))
	b.shows("h1", markup)
	b.open("/group?id=audit")
	b.clickThrough(`a[href^="/group/reset"]`)
	run(b, chromedp.SendKeys(chromedp.CSS("select"), "s"))
	run(b, chromedp.SendKeys(chromedp.CSS("[name=shift]"), "-25"))
	before := fixture.Committed(b, s.bootstrap, "audit", "ledger")[0]
	b.pressThrough("\r")
	b.shows("main", "Reads 25 records again")
	b.inspect("reset")
	b.clickThrough("button.danger")
	b.shows("main", "The offsets were reset")
	if after := fixture.Committed(b, s.bootstrap, "audit", "ledger")[0]; after != before-25 {
		b.Errorf("the group went from %d to %d", before, after)
	}
}

func showsEveryPage(b *tab) {
	for name, page := range map[string][2]string{
		"topics":  {"/topics", "customers"},
		"topic":   {"/topics/orders?window=5m", "3 of 3"},
		"broker":  {"/brokers/3?window=5m", "zone-c"},
		"groups":  {"/groups", markup},
		"offsets": {"/topics/__consumer_offsets/messages?key=audit", `"topic":"ledger"`},
		"plugins": {"/plugins", "until-consumed"},
		"plugin":  {"/plugins/until-consumed", "Broker 3"},
		"produce": {"/topics/orders/produce", "Headers"},
		"missing": {"/topics/missing", "There is no topic"},
	} {
		b.open(page[0])
		b.shows("main", page[1])
		b.inspect(name)
	}
}

func asksBeforeItDeletes(b *tab) {
	b.open("/new-topic")
	run(b, chromedp.SendKeys(chromedp.CSS("[name=name]"), "doomed"))
	b.pressThrough("\r")
	b.clickThrough("a.danger")
	run(b, chromedp.SendKeys(chromedp.CSS("[name=confirm]"), "yes"))
	b.pressThrough("\r")
	b.shows("[role=alert]", "Nothing was deleted")
	b.inspect("delete")
	run(b, chromedp.SendKeys(chromedp.CSS("[name=confirm]"), "doomed"))
	b.pressThrough("\r")
	b.shows("main", "The topic was deleted")
	b.want(`document.querySelector("main").innerText.includes("doomed")`, "false")
}

func showsTheRestOfAFrozenCluster(b *tab, s *scene) {
	fixture.Check(b, s.brokers[2].Freeze())
	defer func() { fixture.Check(b, s.brokers[2].Thaw()) }()
	pages := map[string]string{
		"/": "Sizes and rates of broker 3 are missing", "/topics/orders": "Samples of broker 3 are missing",
		"/groups": "Groups of broker 3 are missing", "/topics/orders/messages": "broker 3 did not answer",
	}
	for path := range pages {
		b.ask(fmt.Sprintf(`fetch(%q).then(r => r.text()).then(text => window[%[1]q] = text)`, path))
	}
	for path, warning := range pages {
		fixture.Eventually(b, func() error {
			if page := b.ask(fmt.Sprintf("window[%q]", path)); !strings.Contains(page, warning) {
				return fmt.Errorf("%s lacks %q: %s", path, warning, page)
			}
			return nil
		})
	}
}

func noticesADeadBroker(b *tab, s *scene) {
	b.open("/?window=5m&size=4")
	b.shows("#stats", "all live")
	s.brokers[0].Kill()
	b.shows("main", "2 of 3", "Offline 1", "epoch 2", "Partitions that need attention") // With no reload.
	b.inspect("failure")
}
