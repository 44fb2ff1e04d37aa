package abi_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/sdk/abi"
	"github.com/klamm/klamm/sdk/internal/guest"
)

const everything = sdk.NeedKey | sdk.NeedValue | sdk.NeedHeaders | sdk.NeedStanding

// loop returns a transport to p that runs the guest's end in this process. It takes one call at a time.
func loop(p sdk.Plugin) abi.Transport {
	g := &guest.Guest{Plugin: &p}
	return func(ctx context.Context, request []byte, read func([]byte) error) error {
		logger := guest.Logger(guest.Level(request), func(line []byte) { abi.Log(ctx, line) })
		reply := g.Answer(sdk.WithLogger(context.Background(), logger), slices.Clone(request))
		defer clear(reply) // The host may keep none of it.
		return read(reply)
	}
}

func connect(t testing.TB, transport abi.Transport) sdk.Plugin {
	t.Helper()
	p, err := abi.Connect(t.Context(), transport)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// filled returns a T with a different value in each field, so a field that the SDK gains fails a test until the ABI carries it.
func filled[T any]() (value T) {
	n := int64(0)
	var fill func(v reflect.Value)
	fill = func(v reflect.Value) {
		switch n++; v.Kind() {
		case reflect.Bool:
			v.SetBool(true)
		case reflect.String:
			v.SetString(fmt.Sprint("é", n))
		case reflect.Uint8:
			v.SetUint(uint64(n % 256))
		case reflect.Uint32:
			v.SetUint(uint64(everything))
		case reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int:
			v.SetInt(-n % 128)
		case reflect.Int64:
			v.SetInt(-n<<40 + n)
		case reflect.Pointer:
			v.Set(reflect.New(v.Type().Elem()))
			fill(v.Elem())
		case reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 2, 2))
			fill(v.Index(0))
			fill(v.Index(1))
		case reflect.Map:
			v.Set(reflect.ValueOf(map[string]string{fmt.Sprint("k", n): "v", "": ""}).Convert(v.Type()))
		case reflect.Struct:
			for _, field := range v.Fields() {
				fill(field)
			}
		case reflect.Func:
		default:
			panic(v.Kind())
		}
	}
	fill(reflect.ValueOf(&value).Elem())
	return value
}

// full returns a plugin with every contract, which tells see of its facts and fills every field of its answers.
func full(see func(facts any)) sdk.Plugin {
	p := filled[sdk.Plugin]()
	p.Name = "full"
	p.Retention.Decide = func(_ context.Context, d sdk.Disk, cuts []sdk.Cut) error {
		see(d)
		copy(cuts, filled[[]sdk.Cut]())
		return nil
	}
	p.Compaction.Rank = func(_ context.Context, b sdk.Batch, ranks []int64) error {
		see(b)
		copy(ranks, filled[[]int64]())
		return nil
	}
	p.Compaction.Decide = func(_ context.Context, b sdk.Batch, fates []sdk.Fate) error {
		see(b)
		copy(fates, filled[[]sdk.Fate]())
		return nil
	}
	p.Config.Review = func(_ context.Context, c sdk.Change) (sdk.Verdict, error) {
		see(c)
		return filled[sdk.Verdict](), nil
	}
	p.Config.Apply = func(_ context.Context, c sdk.EntityConfig) error {
		see(c)
		return nil
	}
	p.Produce.Check = func(_ context.Context, w sdk.Write) (*sdk.Rejection, error) {
		see(w)
		return filled[*sdk.Rejection](), nil
	}
	return p
}

// A question calls one method with filled facts.
type question func(ctx context.Context, p sdk.Plugin) (answer any, err error)

var questions = []question{
	func(ctx context.Context, p sdk.Plugin) (any, error) {
		cuts := make([]sdk.Cut, 2)
		return cuts, p.Retention.Decide(ctx, filled[sdk.Disk](), cuts)
	},
	func(ctx context.Context, p sdk.Plugin) (any, error) {
		ranks := make([]int64, 2)
		return ranks, p.Compaction.Rank(ctx, filled[sdk.Batch](), ranks)
	},
	func(ctx context.Context, p sdk.Plugin) (any, error) {
		fates := make([]sdk.Fate, 2)
		return fates, p.Compaction.Decide(ctx, filled[sdk.Batch](), fates)
	},
	func(ctx context.Context, p sdk.Plugin) (any, error) {
		return p.Config.Review(ctx, filled[sdk.Change]())
	},
	func(ctx context.Context, p sdk.Plugin) (any, error) {
		return nil, p.Config.Apply(ctx, filled[sdk.EntityConfig]())
	},
	func(ctx context.Context, p sdk.Plugin) (any, error) { return p.Produce.Check(ctx, filled[sdk.Write]()) },
}

func equal(t *testing.T, what string, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func TestEveryFieldCrosses(t *testing.T) {
	var seen any
	direct := full(func(facts any) { seen = facts })
	remote := connect(t, loop(direct))
	for range 2 { // The second round finds its topics remembered.
		for _, ask := range questions {
			want, _ := ask(t.Context(), direct)
			sent := seen
			seen = nil
			got, err := ask(t.Context(), remote)
			equal(t, "error", err, nil)
			equal(t, "facts", seen, sent)
			equal(t, "answer", got, want)
		}
	}

	remote.Retention.Decide, remote.Compaction.Rank, remote.Compaction.Decide = nil, nil, nil
	remote.Config.Review, remote.Config.Apply, remote.Produce.Check = nil, nil, nil
	manifest := filled[sdk.Plugin]()
	manifest.Name = "full"
	equal(t, "manifest", remote, manifest)
}

func checker(needs sdk.Fields, check func(context.Context, sdk.Write) (*sdk.Rejection, error)) sdk.Plugin {
	return sdk.Plugin{Name: "check", Produce: &sdk.ProduceCheck{Needs: needs, Check: check}}
}

func TestRecordsKeepNullApartFromEmptyAndCarryOnlyWhatIsNeeded(t *testing.T) {
	records := []sdk.Record{
		{Key: []byte("k"), Value: []byte("v"), Headers: []sdk.Header{{Key: []byte("null")}, {Key: []byte{}, Value: []byte{}}}},
		{Key: []byte{}, Tombstone: true}, {Keyless: true, Value: []byte{}},
	}
	for needs, want := range map[sdk.Fields][]sdk.Record{
		everything:  records,
		sdk.NeedKey: {{Key: []byte("k")}, {Key: []byte{}, Tombstone: true}, {Keyless: true}},
	} {
		var got []sdk.Record
		p := connect(t, loop(checker(needs, func(_ context.Context, w sdk.Write) (*sdk.Rejection, error) {
			got = w.Records
			return nil, nil
		})))
		for _, w := range []sdk.Write{filled[sdk.Write](), {Records: records}} { // The first leaves used memory behind.
			if rejection, err := p.Produce.Check(t.Context(), w); rejection != nil || err != nil {
				t.Fatal(rejection, err)
			}
		}
		equal(t, "records", got, want)
	}
}

func TestPartitionsOfOneNameKeepTheirOwnSettings(t *testing.T) {
	var disk sdk.Disk
	for _, days := range []string{"1", "1", "2", "1"} {
		disk.Partitions = append(disk.Partitions, sdk.Partition{Topic: sdk.Topic{Name: "t", Settings: sdk.Values{"days": days}}})
	}
	var seen any
	p := connect(t, loop(full(func(facts any) { seen = facts })))
	equal(t, "error", p.Retention.Decide(t.Context(), disk, make([]sdk.Cut, 4)), nil)
	equal(t, "disk", seen, disk)
}

func TestErrorsPanicsAndLogLinesReachTheHost(t *testing.T) {
	p := connect(t, loop(checker(0, func(ctx context.Context, w sdk.Write) (*sdk.Rejection, error) {
		if w.Partition == 1 {
			panic("out of cheese")
		}
		logger := sdk.Logger(ctx).With("a", 1).WithGroup("g")
		logger.Warn("look", "key", []byte("k\xff"), slog.Group("h", "b", true))
		logger.Info(strings.Repeat("x", 100_000), "after", "the limit")
		return nil, fmt.Errorf("debug is %v", logger.Enabled(ctx, slog.LevelDebug))
	})))
	var log strings.Builder
	ctx := sdk.WithLogger(t.Context(), slog.New(slog.NewTextHandler(&log, nil)))
	for partition, want := range []string{"debug is false", "panic: out of cheese"} {
		if _, err := p.Produce.Check(ctx, sdk.Write{Partition: int32(partition)}); fmt.Sprint(err) != want || errors.Is(err, abi.ErrMalformed) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	for _, want := range []string{"level=WARN msg=look a=1 g.key=k? g.h.b=true\n", "xx…\n", "abi_test.go:"} {
		if !strings.Contains(log.String(), want) || log.Len() > 20_000 {
			t.Errorf("want %q in a short log, got %.2000s", want, &log)
		}
	}
}

func TestUnusablePluginIsRefusedWithTheFix(t *testing.T) {
	accept := func(context.Context, sdk.Write) (*sdk.Rejection, error) { return nil, nil }
	misnamed := checker(0, accept)
	misnamed.Name = "../Up"
	for want, transport := range map[string]abi.Transport{
		"lower-case letters": loop(misnamed),
		"fills no contract":  loop(checker(0, nil)),
		"upgrade Klamm":      loop(checker(1<<9, accept)),
		"ABI version 2, and this Klamm has version 1: build it again": func(_ context.Context, _ []byte, read func([]byte) error) error {
			return read([]byte("\x01\x05\x00\x00\x00\x02\x00\x00\x00?"))
		},
	} {
		if _, err := abi.Connect(t.Context(), transport); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func BenchmarkCheck(b *testing.B) {
	for _, n := range []int{1, 1000} {
		b.Run(fmt.Sprint(n, "-records"), func(b *testing.B) {
			g := &guest.Guest{Plugin: new(checker(sdk.NeedHeaders, func(context.Context, sdk.Write) (*sdk.Rejection, error) { return nil, nil }))}
			p := connect(b, func(ctx context.Context, request []byte, read func([]byte) error) error {
				return read(g.Answer(ctx, request))
			})
			w := filled[sdk.Write]()
			w.Records = slices.Repeat(w.Records[:1], n)
			b.ReportAllocs()
			for b.Loop() {
				if _, err := p.Produce.Check(b.Context(), w); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
