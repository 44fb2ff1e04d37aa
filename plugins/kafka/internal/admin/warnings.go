package admin

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/configwire"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// maxWarnings bounds a response. The broker's log has them all.
const maxWarnings = 100

// warnings gathers what config handlers say about the changes of one request.
type warnings []string

func (w *warnings) caller(c *api.Call, validateOnly bool) kernel.Caller {
	return kernel.Caller{Principal: c.Principal, ValidateOnly: validateOnly, Warn: func(warning string) {
		if len(*w) < maxWarnings && !slices.Contains(*w, warning) {
			*w = append(*w, warning)
		}
	}}
}

// answer gives them to a client that has asked for them.
func (w *warnings) answer(request, response *kmsg.Tags) {
	if _, asked := configwire.Get[configwire.Request](request); asked {
		configwire.Put(response, configwire.Response{Warnings: *w})
	}
}
