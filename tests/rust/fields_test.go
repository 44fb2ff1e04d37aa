//go:build interop

package rust

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"

	"github.com/klamm/klamm/internal/testlog"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/sdk/abi"
	"github.com/klamm/klamm/tests/internal/fixture"
)

// loadEcho runs the crate's example on a host that has no more than the ABI's page asks for.
func loadEcho(t *testing.T) sdk.Plugin {
	shell(t, crate, "cargo build --locked --example echo --target wasm32-unknown-unknown")
	code, err := os.ReadFile("../../.cache/rust/wasm32-unknown-unknown/debug/examples/echo.wasm")
	fixture.Check(t, err)
	runtime := wazero.NewRuntime(t.Context())
	t.Cleanup(func() { _ = runtime.Close(context.Background()) })
	_, err = runtime.NewHostModuleBuilder("klamm").NewFunctionBuilder().WithFunc(func(ctx context.Context, m api.Module, address, size uint32) {
		line, _ := m.Memory().Read(address, size)
		abi.Log(ctx, line)
	}).Export("log").Instantiate(t.Context())
	fixture.Check(t, err)
	guest, err := runtime.Instantiate(t.Context(), code)
	fixture.Check(t, err)

	p, err := abi.Connect(t.Context(), func(ctx context.Context, request []byte, read func([]byte) error) error {
		room, err := guest.ExportedFunction("klamm_buffer").Call(ctx, uint64(len(request)))
		if err != nil || !guest.Memory().Write(uint32(room[0]), request) {
			return errors.Join(err, errors.New("no room for the request"))
		}
		place, err := guest.ExportedFunction("klamm_call").Call(ctx, uint64(len(request)))
		if err != nil {
			return err
		}
		reply, _ := guest.Memory().Read(uint32(place[0]>>32), uint32(place[0]))
		return read(reply)
	})
	fixture.Check(t, err)
	return p
}

func TestEveryFieldCrossesToRustAndBack(t *testing.T) {
	p := loadEcho(t)
	var log testlog.Buffer
	ctx := sdk.WithLogger(t.Context(), log.Logger())
	equal := func(got, want any) {
		t.Helper()
		if !reflect.DeepEqual(got, want) {
			t.Errorf("\n got %+v\nwant %+v", got, want)
		}
	}
	saw := func(facts ...string) {
		t.Helper()
		fixture.WantText(t, strings.ReplaceAll(log.String(), `\"`, `"`), strings.Join(facts, ""))
	}

	equal([]any{p.Name, p.Version, p.Help, p.Retention.GroupsSetting, p.Compaction.Needs, p.Compaction.OverridesHolds, p.Produce.Needs},
		[]any{"echo", "1", "Echoes.", "l", sdk.NeedKey | sdk.NeedValue | sdk.NeedHeaders | sdk.NeedStanding, true, sdk.NeedKey})
	equal(p.Settings, []sdk.Setting{
		{Name: "n", Type: sdk.Int, Default: "2", Help: "A number.", Min: new(int64(-1)), Max: new(int64(3))},
		{Name: "t", Default: "a", Help: "A text.", Choices: []string{"a", "b"}},
		{Name: "b", Type: sdk.Bool, Default: "true", Help: "A bool."},
		{Name: "l", Type: sdk.List, Default: "a,b", Help: "A list."},
	})

	topic := sdk.Topic{Name: "t", Settings: sdk.Values{"n": "1"}, Config: sdk.Values{"c": "2"}}
	const rustTopic = `topic: Topic { name: "t", settings: Values([("n", "1")]), config: Values([("c", "2")]) }, `
	cuts := make([]sdk.Cut, 2)
	equal(p.Retention.Decide(ctx, sdk.Disk{Now: 1, TotalBytes: 2, FreeBytes: -1, LogBytes: 4, Partitions: []sdk.Partition{{}, {
		Topic: topic, Index: 5, Start: 6, HighWatermark: 7, End: 8, Segments: []sdk.Segment{{Base: 9, End: 10, Bytes: 11, MaxTimestamp: 1 << 40}},
		Commits: []sdk.Commit{{Group: "a", State: sdk.Committed, Offset: 13}, {Group: "b", State: sdk.NotCommitted}, {Group: "c"}},
		Held:    true, HeldFrom: 14,
	}}}, cuts), nil)
	equal(cuts, []sdk.Cut{{DeleteBefore: 1, Hold: true, HoldFrom: 2, Reason: "why"}, {}})
	saw("Disk { now: 1, total_bytes: 2, free_bytes: -1, log_bytes: 4, ")
	saw(rustTopic, "index: 5, start: 6, high_watermark: 7, end: 8, segments: [Segment { base: 9, end: 10, bytes: 11, max_timestamp: 1099511627776 }], ",
		`commits: [Commit { group: "a", state: Committed, offset: 13 }, Commit { group: "b", state: NotCommitted, offset: 0 }, Commit { group: "c", state: Unknown,`)
	saw("held_from: None }, ")
	saw("held_from: Some(14) }] }")

	batch := sdk.Batch{Now: 1, Topic: topic, Partition: 2, Records: []sdk.Record{
		{Offset: 3, Timestamp: 4, Outranked: 5, Keyless: true, Value: []byte{6}, Headers: []sdk.Header{{Key: []byte{7}}}},
		{Tombstone: true, Key: []byte{8}, Headers: []sdk.Header{{Key: []byte{9}, Value: []byte{10}}}}, {Expired: true}, {},
	}}
	ranks, fates := make([]int64, 4), make([]sdk.Fate, 4)
	equal(errors.Join(p.Compaction.Rank(ctx, batch, ranks), p.Compaction.Decide(ctx, batch, fates)), nil)
	equal(ranks, []int64{-1, 0, 0, 0})
	equal(fates, []sdk.Fate{{Edit: sdk.Replace, Value: []byte{7}, Revisit: 9}, {Edit: sdk.Tombstone, Revisit: 9}, {Edit: sdk.Drop, Revisit: 9}, {}})
	saw("Batch { now: 1, ", rustTopic, "partition: 2, records: [",
		"Record { offset: 3, timestamp: 4, outranked: 5, keyless: true, tombstone: false, expired: false, key: [], value: [6], headers: [Header { key: [7], value: None }] }, ",
		"Record { offset: 0, timestamp: 0, outranked: 0, keyless: false, tombstone: true, expired: false, key: [8], value: [], headers: [Header { key: [9], value: Some([10]) }] }, ",
		"Record { offset: 0, timestamp: 0, outranked: 0, keyless: false, tombstone: false, expired: true, ")

	entity := sdk.Entity{Kind: sdk.UserClientEntity, Name: "an\xffa", Client: "app"}
	const rustEntity = "entity: Entity { kind: \"user-client\", name: \"an\ufffda\", client: \"app\" }, "
	verdict, err := p.Config.Review(ctx, sdk.Change{
		Action: sdk.AlterConfig, Entity: entity, Principal: "User:b", Settings: topic.Settings,
		Before: sdk.EntityState{Config: topic.Config, Partitions: 1, ReplicationFactor: 2}, After: sdk.EntityState{Effective: topic.Config},
	})
	equal([]any{verdict, err}, []any{sdk.Verdict{Deny: "no", Warnings: []string{"careful"}, Set: map[string]string{"k": "v"}, Unset: []string{"gone"}}, nil})
	saw(`Change { action: "alter-config", `, rustEntity, `principal: "User:b", `,
		`before: EntityState { config: Values([("c", "2")]), effective: Values([]), partitions: 1, replication_factor: 2 }, `,
		`after: EntityState { config: Values([]), effective: Values([("c", "2")]), partitions: 0, replication_factor: 0 }, settings: Values([("n", "1")]) }`)
	equal(fmt.Sprint(p.Config.Apply(ctx, sdk.EntityConfig{Entity: entity, Config: topic.Config, Settings: topic.Settings})), "not now")
	saw("EntityConfig { ", rustEntity, `config: Values([("c", "2")]), settings: Values([("n", "1")]) }`)

	rejection, err := p.Produce.Check(ctx, sdk.Write{Now: 1, Topic: topic, Partition: 2, Principal: "User:b", Records: batch.Records})
	equal([]any{rejection, err}, []any{&sdk.Rejection{Record: 1, Message: "bad"}, nil})
	saw("Write { now: 1, ", rustTopic, `partition: 2, principal: "User:b", records: [Record { offset: 3, `)

	if _, err := p.Produce.Check(ctx, sdk.Write{}); err == nil {
		t.Error("a panic was no error")
	}
	saw(`level=ERROR msg="panicked at `)
}
