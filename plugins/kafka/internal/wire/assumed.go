package wire

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/plugins/kafka/api"
)

// Assumed is a response after which the connection's requests come from another caller.
type Assumed struct {
	kmsg.Response
	Caller api.Caller
}
