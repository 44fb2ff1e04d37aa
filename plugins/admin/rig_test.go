package admin

import (
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/internal/adminclient"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/plugins/kafka/api"
)

type note struct {
	Text string `json:"text"`
}

// notes is a module with a few routes. It is the authorizer too, which allows all but the topic "secret", and the auditor.
type notes struct {
	api.Auditor
	guard web.Guard
	// more adds routes.
	more func(*web.Router)

	mu     sync.Mutex
	events []api.Event
}

func (*notes) Manifest() kernel.Manifest {
	return kernel.Manifest{Name: "notes", Needs: []string{"admin"}}
}
func (*notes) Allows(a kernel.Access) bool { return a.Name != "secret" }
func (*notes) Watches(kmsg.Key) bool       { return false }

func (n *notes) Record(e api.Event) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.events = append(n.events, e)
}

func (n *notes) audited() []api.Event {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.events)
}

func (n *notes) Open(h *kernel.Host) error {
	h.SetAuthorizer(n)
	table, _ := kernel.Lookup[*api.Table](h)
	table.SetAuditor(n)
	router, _ := kernel.Lookup[*web.Router](h)
	router.SetGuard(n.guard)
	router.Add(web.Route{Pattern: "POST /notes/{topic}", Need: api.Topic(kernel.Write), Of: "topic", MaxBytes: 100}, web.JSON(func(c *web.Call) (in note, err error) {
		if err = c.Decode(&in); in.Text == "lost" {
			err = refusal.UnknownTopic.Because("there is no such topic")
		}
		return in, err
	}))
	router.Add(web.Route{Pattern: "GET /relay/{topic}", Filters: true}, web.JSON(func(c *web.Call) (out note, err error) {
		err = c.Do(http.MethodPost, "/notes/"+c.Request.PathValue("topic"), note{c.Principal}, &out)
		return out, err
	}))
	router.Add(web.Route{Pattern: "GET /panic", Filters: true}, func(http.ResponseWriter, *web.Call) error { panic("a bug") })
	if n.more != nil {
		n.more(router)
	}
	return nil
}

func newBroker(t testing.TB, settings map[string]string, modules ...kernel.Module) *brokertest.Broker {
	return brokertest.New(t, brokertest.Options{Modules: append(modules, kafka.Module), Settings: settings})
}

func start(t testing.TB, n *notes, settings map[string]string) *brokertest.Broker {
	b := newBroker(t, settings, Module, n)
	b.Start()
	return b
}

// fetch sends a request such as "POST /notes/t" to the listener. Headers alternate between names and values.
func fetch(t *testing.T, b *brokertest.Broker, line, body string, headers ...string) (status int, answer string) {
	t.Helper()
	method, path, _ := strings.Cut(line, " ")
	// The reader hides the length, so the cap has to hold while the body is read.
	r, err := http.NewRequestWithContext(t.Context(), method, URL(b.Host())+path, io.MultiReader(strings.NewReader(body)))
	if err != nil {
		t.Fatal(err)
	}
	for pair := range slices.Chunk(headers, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	r.Host, r.Close = r.Header.Get("Host"), true
	resp, err := http.DefaultClient.Do(r)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body)
	return resp.StatusCode, string(text)
}

// command calls a route as a command does.
func command(t *testing.T, servers, method, path string, in, out any) error {
	cmd := &cobra.Command{}
	flags := clientflags.Add(cmd)
	if err := cmd.ParseFlags([]string{"--bootstrap-server", servers}); err != nil {
		t.Fatal(err)
	}
	return adminclient.Run(t.Context(), flags, func(ctx context.Context, c *adminclient.Client) error { return c.Do(ctx, method, path, in, out) })
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want an error with %q", err, part)
	}
}
