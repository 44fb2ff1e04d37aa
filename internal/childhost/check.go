package childhost

import (
	"fmt"
	"strings"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/childwire"
)

func malformed(format string, args ...any) error {
	return fmt.Errorf("%w: %s", childwire.ErrMalformed, fmt.Sprintf(format, args...))
}

// checkState holds a session that goes on to its id, which is zero until the child has given one.
func checkState(news childwire.News, id coordination.SessionID) error {
	switch news.State {
	case childwire.Connecting:
		if id == 0 && news.Session == 0 {
			return nil
		}
	case childwire.Connected, childwire.InDoubt:
		if news.Session != 0 && (id == 0 || id == news.Session) {
			return nil
		}
	}
	return malformed("state %.40q and id %d for session %d", news.State, news.Session, id)
}

// checkReply returns the error that a reply carries, or [childwire.ErrMalformed] if it can't answer the request.
func checkReply(request childwire.Request, reply *childwire.Reply) error {
	switch {
	case reply.Error != nil:
		return reply.Error.Unpack(request.Ops)
	case request.Call == childwire.Get:
		if n := reply.Node; n == nil || n.Version < 0 || n.Created < 0 || n.Modified < n.Created {
			return malformed("no node for %q, or one with an impossible version or revision", request.Path)
		}
	case request.Call == childwire.Children:
		last := ""
		for _, name := range reply.Names {
			if name <= last || strings.Contains(name, "/") || coordination.ValidatePath("/"+name) != nil {
				return malformed("%.100q among the children of %q is out of order, or no name", name, request.Path)
			}
			last = name
		}
	case len(reply.Results) != len(request.Ops):
		return malformed("%d results for %d operations", len(reply.Results), len(request.Ops))
	}
	for i, op := range request.Ops {
		if result := reply.Results[i]; !follows(result, op) {
			return malformed("%.100q at version %d as the result of %s on %q", result.Path, result.Version, op.Kind, op.Path)
		}
	}
	return nil
}

func follows(result childwire.Result, op childwire.Op) bool {
	switch op.Kind {
	case coordination.OpCreateSequential:
		number, ok := strings.CutPrefix(result.Path, op.Path)
		return ok && len(number) == 10 && strings.Trim(number, "0123456789") == "" && result.Version == 0
	case coordination.OpSet:
		return result.Path == op.Path && result.Version > 0 && (op.Version == coordination.AnyVersion || result.Version == op.Version+1)
	default:
		return result.Path == op.Path && result.Version == 0
	}
}
