package etcd

import (
	"reflect"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/mvccpb"
)

func FuzzRecord(f *testing.F) {
	f.Add([]byte((&record{nextSequence: 7}).encode() + "data"))
	f.Fuzz(func(t *testing.T, value []byte) {
		r, err := decode(&mvccpb.KeyValue{Value: value, ModRevision: 5})
		if err != nil {
			return
		}
		if again, err := decode(&mvccpb.KeyValue{Value: []byte(r.encode()), ModRevision: 9}); err != nil || !reflect.DeepEqual(r, again) {
			t.Errorf("%+v came back as %+v (%v)", r, again, err)
		}
	})
}

func TestEndpointsAreTakenAsEtcdctlTakesThem(t *testing.T) {
	got, err := parseEndpoints([]string{"a", "b:1", "http://c:2/", "[::1]"}, false)
	if err != nil || strings.Join(got, " ") != "a:2379 b:1 c:2 [::1]:2379" {
		t.Errorf("got %q, %v", got, err)
	}
	for _, bad := range []string{"", ":1", "https://a:1", "a:1/prefix"} {
		if _, err := parseEndpoints([]string{bad}, false); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}
