package confignode_test

import (
	"maps"
	"testing"

	"github.com/klamm/klamm/internal/confignode"
	"github.com/klamm/klamm/sdk"
)

func FuzzNamesSurviveTheirNotification(f *testing.F) {
	f.Add("CN=ana, O=a/b+c", "<default>")
	f.Add("", "%zz\xff")
	f.Fuzz(func(t *testing.T, user, client string) {
		e := sdk.Entity{Kind: sdk.UserClientEntity, Name: user, Client: client}
		if got, err := confignode.DecodeNotification(confignode.EncodeNotification(e)); err != nil || got != e {
			t.Errorf("got %v, %v; want %v", got, err, e)
		}
	})
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(`{"version":1,"config":{"a":"b","n":5,"o":{}}}`))
	f.Add([]byte(`{"version":2,"entity_path":"users/a%20b/clients/<default>"}`))
	f.Add(confignode.EncodeRecord(confignode.Record{Changed: []string{"a"}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		if config, err := confignode.Decode(data); err == nil {
			if again, err := confignode.Decode(confignode.Encode(config)); err != nil || !maps.Equal(keys(config), keys(again)) {
				t.Errorf("%v came back as %v, %v", config, again, err)
			}
		}
		if e, err := confignode.DecodeNotification(data); err == nil {
			if again, err := confignode.ParsePath(confignode.Path(e)); err != nil || again != e {
				t.Errorf("%v came back as %v, %v", e, again, err)
			}
		}
		if record, err := confignode.DecodeRecord(data); err == nil {
			if _, err := confignode.DecodeRecord(confignode.EncodeRecord(record)); err != nil {
				t.Error(err)
			}
		}
	})
}

// keys leaves out the values, in which encoding mends bad UTF-8.
func keys(config map[string]string) map[string]bool {
	set := map[string]bool{}
	for key := range config {
		set[key] = true
	}
	return set
}
