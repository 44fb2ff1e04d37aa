//go:build interop

// Package console tests the web console in headless Chromium, on three Klamm processes and a real ZooKeeper.
package console

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/klamm/klamm/tests/internal/fixture"
)

var shots = flag.String("shots", "", "save a screenshot of each page into this `folder`, after a minute of traffic")

func TestMain(m *testing.M) { fixture.Main(m) }

// A tab is the browser's one tab. The test fails if a page logs anything, as it does for a breach of its policy.
type tab struct {
	*testing.T
	ctx  context.Context
	base string
}

func openTab(t *testing.T, base string) *tab {
	t.Helper()
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatalf("this test needs chromium on the PATH: %v", err)
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.StartTimeout(fixture.Patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("hide-scrollbars", true))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox) // Chromium does not start as root otherwise.
	}
	allocator, stopBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(allocator)
	messages := chromedp.Console(ctx)
	var listening sync.WaitGroup
	listening.Go(func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			// Refusals are checked where they are meant, and a test may reach a field before the page's first paint.
			if !strings.Contains(m.Text, "responded with a status of 4") && !strings.Contains(m.Text, "already has a focused element") {
				t.Errorf("the browser logged: %v", m)
			}
		}
	})
	t.Cleanup(func() { closeTab(); stopBrowser(); listening.Wait() })
	b := &tab{T: t, ctx: ctx, base: base}
	b.resize(1280, 800)
	return b
}

func run[T any](b *tab, action chromedp.Action[T]) T {
	b.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, fixture.Patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	fixture.Check(b, err)
	return result
}

// step runs a part of the test in the same tab.
func (b *tab) step(name string, do func(*tab)) {
	b.Run(name, func(t *testing.T) { do(&tab{T: t, ctx: b.ctx, base: b.base}) })
}

func (b *tab) resize(width, height int64) {
	b.Helper()
	run(b, chromedp.EmulateViewport(width, height))
}
func (b *tab) open(path string)      { b.Helper(); run(b, chromedp.Navigate(b.base+path)) }
func (b *tab) click(selector string) { b.Helper(); run(b, chromedp.Click(chromedp.CSS(selector))) }
func (b *tab) press(keys string)     { b.Helper(); run(b, chromedp.KeyEvent(keys)) }
func (b *tab) ask(script string) string {
	b.Helper()
	return run(b, chromedp.Evaluate[string]("String("+script+")"))
}

// follow does something that loads another page, and waits for that.
func (b *tab) follow(action chromedp.Action[chromedp.Void]) {
	b.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, fixture.Patience)
	defer cancel()
	_, err := chromedp.RunResponse(ctx, action)
	fixture.Check(b, err)
}

func (b *tab) clickThrough(selector string) {
	b.Helper()
	b.follow(chromedp.Click(chromedp.CSS(selector)))
}
func (b *tab) pressThrough(keys string) { b.Helper(); b.follow(chromedp.KeyEvent(keys)) }

// shows waits until the visible text of an element has every fragment.
func (b *tab) shows(selector string, fragments ...string) {
	b.Helper()
	fixture.Eventually(b, func() error {
		text := strings.Join(strings.Fields(b.ask(fmt.Sprintf("document.querySelector(%q)?.innerText", selector))), " ")
		for _, fragment := range fragments {
			if !strings.Contains(text, fragment) {
				return fmt.Errorf("%s lacks %q: %s", selector, fragment, text)
			}
		}
		return nil
	})
}

func (b *tab) want(script, want string) {
	b.Helper()
	if got := b.ask(script); got != want {
		b.Errorf("%s is %q, and not %q", script, got, want)
	}
}

// inspect checks what holds for every page, wide and narrow, and takes its screenshots.
func (b *tab) inspect(name string) {
	b.Helper()
	b.want(`document.querySelectorAll("h1").length`, "1")
	b.want(`[...document.querySelectorAll("input:not([type=hidden]), select, textarea")].filter(e => !e.labels.length && !e.ariaLabel).map(e => e.name)`, "")
	b.want(`[...document.querySelectorAll("a, button")].filter(e => !e.textContent.trim()).map(e => e.outerHTML)`, "")
	b.want(`performance.getEntriesByType("resource").map(e => e.name).filter(url => !url.startsWith(location.origin))`, "")
	if testing.Short() && !slices.Contains([]string{"cluster", "messages", "segments"}, name) {
		return // Laying a page out twice more is most of what it costs.
	}
	for _, width := range []int64{390, 1280} {
		b.resize(width, 800)
		b.want(`document.documentElement.scrollWidth`, fmt.Sprint(width))
		if *shots != "" {
			b.photograph(fmt.Sprint(name, "-", width))
		}
	}
}

func (b *tab) photograph(name string) {
	for _, theme := range []string{"dark", "light"} {
		b.ask(fmt.Sprintf("(scrollTo(0, 0), document.documentElement.dataset.theme = %q)", theme))
		fixture.Check(b, os.WriteFile(filepath.Join(*shots, name+"-"+theme+".png"), run(b, chromedp.FullScreenshot(100)), 0o644))
	}
}
