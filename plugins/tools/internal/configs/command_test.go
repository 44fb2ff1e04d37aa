package configs

import (
	"fmt"
	"strings"
	"testing"
)

func TestPairsTakeBracketsAroundCommas(t *testing.T) {
	for list, want := range map[string]string{
		"a=1, b = [x, y] ,c=,d=e=f": "map[a:1 b:x, y c: d:e=f]",
		"a=[]":                      "map[a:]",
		"a=x,y":                     "in brackets",
		"a=x,y,b=1":                 "in brackets",
		"a=[x,y":                    "must end with ]",
		"a=[x]y":                    "must end with ]",
	} {
		if got := fmt.Sprint(parsePairs(list)); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", list, got, want)
		}
	}
}

func FuzzParsePairs(f *testing.F) {
	f.Add("a=1,b=[x,y]")
	f.Fuzz(func(t *testing.T, list string) {
		pairs, _ := parsePairs(list)
		for name, value := range pairs {
			if name == "" || !strings.Contains(list, name) || !strings.Contains(list, value) {
				t.Errorf("%q gave %q=%q", list, name, value)
			}
		}
	})
}

func TestQuotasPrintAsJavaPrintsThem(t *testing.T) {
	for f, want := range map[float64]string{0: "0.0", 12.5: "12.5", 1024: "1024.0", 1e7: "1.0E7", 20480000: "2.048E7", 0.0001: "1.0E-4"} {
		if got := javaDouble(f); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
