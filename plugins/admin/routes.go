package admin

import (
	"io"
	"net/http"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/admin/web"
)

// self says who is talking to whom.
type self struct {
	Broker    metadata.BrokerID `json:"broker"`
	URL       string            `json:"url,omitempty"`
	Principal string            `json:"principal"`
}

func addRoutes(h *kernel.Host, router *web.Router, l *listener) {
	ok := func(w http.ResponseWriter, _ *web.Call) error {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_, _ = io.WriteString(w, "ok\n")
		return nil
	}
	router.Add(web.Route{Pattern: "GET /healthz", Public: true, Early: true}, ok)
	router.Add(web.Route{Pattern: "GET /readyz", Public: true}, ok)
	router.Add(web.Route{Pattern: "GET /api/v1/self", Filters: true}, web.JSON(func(c *web.Call) (self, error) {
		return self{Broker: h.ID(), URL: l.url(), Principal: c.Principal}, nil
	}))
}
