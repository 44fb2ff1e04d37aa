// Package tests checks Klamm from outside, with Go alone: the shape of the module, and the real binary under real clients.
package tests

import (
	"testing"

	"github.com/klamm/klamm/tests/internal/fixture"
)

func TestMain(m *testing.M) { fixture.Main(m) }
