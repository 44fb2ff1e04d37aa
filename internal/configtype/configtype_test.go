package configtype_test

import (
	"reflect"
	"testing"

	"github.com/klamm/klamm/internal/configtype"
)

func FuzzFormatIsReadBack(f *testing.F) {
	for _, seed := range []string{" TRUE", "-1", "+010", "9223372036854775807", "1.7976931348623157E308", "1e-9", "a, b,,", "0x1p-2"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for kind := configtype.String; kind <= configtype.Millis; kind++ {
			rule := configtype.Rule{Type: kind}
			value, err := rule.Parse(text, 1)
			if err != nil {
				continue
			}
			again, err := rule.Parse(configtype.Format(value), 1)
			if err != nil || kind != configtype.Millis && !reflect.DeepEqual(value, again) || configtype.Format(again) != configtype.Format(value) {
				t.Errorf("%s %q is %v, and came back as %v, %v", kind, text, value, again, err)
			}
		}
	})
}
