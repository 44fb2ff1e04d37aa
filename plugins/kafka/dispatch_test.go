package kafka_test

import (
	"encoding/binary"
	"io"
	"log/slog"
	"net"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/klammwire"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/kafka/internal/server"
)

// sample returns a request in which every list has one item, and every string is "t".
func sample(c *client, key kmsg.Key, version int16) kmsg.Request {
	var fill func(v reflect.Value)
	fill = func(v reflect.Value) {
		switch {
		case !v.CanSet():
		case v.Type() == reflect.TypeFor[[16]byte]():
			v.Set(reflect.ValueOf([16]byte(c.idOf("t"))))
		case v.Kind() == reflect.String:
			v.SetString("t")
		case v.Type() == reflect.TypeFor[kmsg.ConfigResourceType]():
			v.SetInt(int64(kmsg.ConfigResourceTypeTopic))
		case v.Kind() == reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
			fill(v.Index(0))
		case v.Kind() == reflect.Struct:
			if defaults, ok := reflect.TypeAssert[interface{ Default() }](v.Addr()); ok {
				defaults.Default()
			}
			for _, field := range v.Fields() {
				fill(field)
			}
		}
	}
	req := klammwire.RequestFor(key)
	fill(reflect.ValueOf(req).Elem())
	req.SetVersion(version)
	switch r := req.(type) {
	case *kmsg.ProduceRequest:
		r.Acks = 1
	case *kmsg.MetadataRequest:
		if r.Topics[0].Topic = new("t"); version < 12 {
			r.Topics[0].TopicID = [16]byte{}
		}
	}
	return req
}

// errorCodes collects every field of that name.
func errorCodes(v reflect.Value) (codes []int64) {
	switch v.Kind() {
	case reflect.Pointer:
		return errorCodes(v.Elem())
	case reflect.Slice:
		for i := range v.Len() {
			codes = append(codes, errorCodes(v.Index(i))...)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.Name == "ErrorCode" {
				codes = append(codes, value.Int())
			}
			codes = append(codes, errorCodes(value)...)
		}
	default:
	}
	return codes
}

func TestEveryVersionOfEveryAPIRefusesACallerWithoutRights(t *testing.T) {
	c := start(t)
	c.topic("t", 1)
	c.deny(func(kernel.Access) bool { return true })
	for _, e := range c.table().Entries() {
		for _, version := range c.versions(e.Key) {
			codes := errorCodes(reflect.ValueOf(ask[kmsg.Response](c, sample(c, e.Key, version))))
			refused := slices.ContainsFunc(codes, func(code int64) bool { return 29 <= code && code <= 31 })
			// As in Kafka, anyone may list the brokers, and the oldest DescribeLogDirs refuse with an empty list.
			open := e.Public || e.Key == kmsg.DescribeCluster || e.Key == kmsg.DescribeLogDirs && !slices.Contains(codes[1:], 0) && version < 3
			if refused == open {
				t.Errorf("%s v%d answered %v", e.Name(), version, codes)
			}
		}
	}
	want(t, "topics listed", len(ask[*kmsg.MetadataResponse](c, &kmsg.MetadataRequest{Version: 12}).Topics), 0)
	want(t, "a topic that isn't there", c.metadata(12, true, "none").ErrorCode, 29)
	want(t, "topics", len(c.Host().Image().Topics()), 1)
}

// FuzzDispatch sends any bytes to a real broker's table. They may close their connection, but cause no panic.
func FuzzDispatch(f *testing.F) {
	c := start(f)
	c.topic("t", 1)
	// Commands from a controller are obeyed, so random ones would wreck the broker by design.
	c.deny(func(a kernel.Access) bool { return a.Operation == kernel.ClusterAction })
	for _, e := range c.table().Entries() {
		for _, version := range []int16{e.Min, e.Max} {
			f.Add(kmsg.NewRequestFormatter().AppendRequest(nil, sample(c, e.Key, version), 1)[4:])
		}
	}
	f.Fuzz(func(t *testing.T, request []byte) {
		var log strings.Builder
		table, _ := kernel.Lookup[*api.Table](c.Host())
		s := server.New(table, nil, c.Host().Ready(), slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelError})))
		ours, theirs := net.Pipe()
		go func() {
			defer ours.Close()
			_ = ours.SetDeadline(time.Now().Add(100 * time.Millisecond)) // It may be a long poll.
			_, _ = ours.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(request))), request...))
			_, _ = io.ReadFull(ours, make([]byte, 8))
		}()
		if s.ServeConn(t.Context(), theirs, "PLAINTEXT"); log.Len() > 0 {
			t.Fatal(log.String())
		}
	})
}
