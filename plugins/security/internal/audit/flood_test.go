package audit

import (
	"fmt"
	"testing"
)

func TestAFloodIsBoundedAndOneHostCannotHideTheOthers(t *testing.T) {
	var f flood
	admitted := 0
	for host := range 2 * maxLines {
		for name := range 2 * maxLinesPerHost {
			if f.admit(line{result: refused, host: fmt.Sprint(host), name: fmt.Sprint(name)}) {
				admitted++
			} else if name == 0 && host < maxLines/maxLinesPerHost {
				t.Errorf("nothing is written of host %d", host)
			}
		}
	}
	counted, sums := 0, f.drain()
	for _, times := range sums {
		counted += times
	}
	if admitted != maxLines || admitted+counted != 4*maxLines*maxLinesPerHost || len(sums) > maxLines {
		t.Errorf("%d lines were admitted, and %d counted in %d sums", admitted, counted, len(sums))
	}
	if !f.admit(line{result: refused, host: "0", name: "0"}) {
		t.Error("the next window admits nothing")
	}
}
