// Package config holds a broker's settings: typed keys, the layers that give them values, and
// the changes that arrive while it runs.
//
// A package declares each key that it uses, once, as a variable:
//
//	var maxBytes = config.Int("message.max.bytes", 1048588, "The largest batch.",
//		config.AtLeast(0), config.Topic("max.message.bytes"))
//
// and reads it from the current snapshot, which takes no lock and parses nothing:
//
//	limit := maxBytes.Get(live.Current().Topic("orders"))
package config

import (
	"time"

	"github.com/klamm/klamm/internal/configkey"
	"github.com/klamm/klamm/internal/configtype"
	"github.com/klamm/klamm/sdk"
)

// Forever is the value of a [Millis] key that is set to Long.MAX_VALUE, or to anything else that
// a time.Duration cannot hold. Compare an age with it; adding it to a time overflows.
const Forever = configtype.Forever

// A Key is a declared setting whose values have type T.
type Key[T any] struct{ def *configkey.Definition }

// Declared is any [Key].
type Declared interface {
	Name() string
	definition() *configkey.Definition
}

// Name returns the name that the key was declared with.
func (k Key[T]) Name() string { return k.def.Name }

func (k Key[T]) definition() *configkey.Definition { return k.def }

// Get returns the key's value in force, or its default if v is nil. A list is shared, and must
// not be changed.
func (k Key[T]) Get(v *Values) T {
	value, _ := v.lookup(k.def)
	return value.(T)
}

// IsSet reports whether the value comes from anywhere but the key's default.
func (k Key[T]) IsSet(v *Values) bool {
	_, set := v.lookup(k.def)
	return set
}

// Under returns a [PerListener] key with a prefix, such as "listener.name.internal.". It doesn't inherit the bare key's value.
func (k Key[T]) Under(prefix string) Key[T] { return Key[T]{k.def.Under(prefix)} }

func declare[T any](t configtype.Type, name string, fallback T, help string, opts []Option) Key[T] {
	def := &configkey.Definition{Name: name, Help: help, Rule: configtype.Rule{Type: t}, Fallback: fallback}
	for _, opt := range opts {
		opt(def)
	}
	return Key[T]{def}
}

// Bool declares a key that is true or false, in any case.
func Bool(name string, def bool, help string, opts ...Option) Key[bool] {
	return declare(configtype.Bool, name, def, help, opts)
}

// Int declares a key of Kafka's type INT.
func Int(name string, def int32, help string, opts ...Option) Key[int32] {
	return declare(configtype.Int, name, def, help, opts)
}

// Long declares a key of Kafka's type LONG.
func Long(name string, def int64, help string, opts ...Option) Key[int64] {
	return declare(configtype.Long, name, def, help, opts)
}

// Double declares a key of Kafka's type DOUBLE.
func Double(name string, def float64, help string, opts ...Option) Key[float64] {
	return declare(configtype.Double, name, def, help, opts)
}

// String declares a key whose value is trimmed text.
func String(name, def, help string, opts ...Option) Key[string] {
	return declare(configtype.String, name, def, help, opts)
}

// List declares a comma-separated list. Items are trimmed, and empty ones left out.
func List(name string, def []string, help string, opts ...Option) Key[[]string] {
	return declare(configtype.List, name, def, help, opts)
}

// Password declares a secret: it is never described, logged, shown to a handler or stored in
// the clear.
func Password(name, def, help string, opts ...Option) Key[string] {
	return declare(configtype.Password, name, def, help, opts)
}

// Millis declares a LONG that counts milliseconds, as do its bounds. A value too large for a
// time.Duration is [Forever], and a negative one stays negative.
func Millis(name string, def time.Duration, help string, opts ...Option) Key[time.Duration] {
	return declare(configtype.Millis, name, def, help, opts)
}

// An Option refines a key's declaration. Without one, a key is a read-only broker key.
type Option func(*configkey.Definition)

type number interface {
	int | int16 | int32 | int64 | float64
}

// AtLeast refuses numbers below n.
func AtLeast[N number](n N) Option {
	return func(d *configkey.Definition) { d.Rule.Min = new(float64(n)) }
}

// Between refuses numbers below lo or above hi.
func Between[N number](lo, hi N) Option {
	return func(d *configkey.Definition) { d.Rule.Min, d.Rule.Max = new(float64(lo)), new(float64(hi)) }
}

// OneOf refuses a string, or an item of a list, that is not among the choices.
func OneOf(choices ...string) Option {
	return func(d *configkey.Definition) { d.Rule.Choices = choices }
}

// Check refuses a value, given as trimmed text, for which check fails. Its error should say what
// is allowed; the key, the value and its origin are added.
func Check(check func(string) error) Option {
	return func(d *configkey.Definition) { d.Rule.Check = check }
}

// ClusterWide lets the key change while brokers run, for all of them or for one.
func ClusterWide() Option { return func(d *configkey.Definition) { d.Mode = configkey.ClusterWide } }

// PerBroker lets the key change while brokers run, for one at a time.
func PerBroker() Option { return func(d *configkey.Definition) { d.Mode = configkey.PerBroker } }

// PerListener lets the key take the prefix listener.name.<name>., and after that one of the mechanisms and a dot.
// Only a name with a prefix can change while the broker runs.
func PerListener(mechanisms ...string) Option {
	return func(d *configkey.Definition) { d.PerListener, d.Mechanisms = true, mechanisms }
}

// Topic lets a topic override the key under the given name. It implies [ClusterWide].
func Topic(name string) Option {
	return func(d *configkey.Definition) { d.Topic, d.Mode = name, configkey.ClusterWide }
}

// TopicOnly makes the key a topic key that has no broker key behind it.
func TopicOnly() Option { return On(sdk.TopicEntity) }

// On makes the key one of the given kinds of entity and not of brokers, as quota keys are.
func On(kinds ...sdk.EntityKind) Option {
	return func(d *configkey.Definition) { d.Kinds, d.Mode = kinds, configkey.ClusterWide }
}

// Synonym gives a broker key another name, whose numbers are multiplied by scale: 3_600_000 for
// hours on a [Millis] key, 1 for a plain alias. Any name in a higher layer hides all names in
// lower ones. Within a layer the key's own name wins, then the synonyms in the order given.
func Synonym(name string, scale int64) Option {
	return func(d *configkey.Definition) {
		d.Synonyms = append(d.Synonyms, configkey.Synonym{Name: name, Scale: scale})
	}
}
