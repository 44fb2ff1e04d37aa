package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/kafka/api"
)

func TestAdminAPIPageListsEveryRouteWithItsRight(t *testing.T) {
	const path = "../../docs/admin-api.md"
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	rights := map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `([A-Z]+ /[^`]*)` \\|([^|]*)\\|").FindAllStringSubmatch(string(page), -1) {
		rights[row[1]] = row[2]
	}
	router, _ := kernel.Lookup[*web.Router](standardHost(t))
	for _, route := range router.Routes() {
		right, listed := rights[route.Pattern]
		delete(rights, route.Pattern)
		switch {
		case !listed && strings.Contains(route.Pattern, " /api/"):
			t.Errorf("%s lacks the row | `%s` | its right | its answer |", path, route.Pattern)
		case listed && route.Need != api.Need{} && !strings.Contains(right, route.Need.String()):
			t.Errorf("%s says that %s needs%s, but it needs %s", path, route.Pattern, right, route.Need)
		}
	}
	for pattern := range rights {
		t.Errorf("%s lists %s, which is not served", path, pattern)
	}
}
