// Package console is what the console producer and consumer share: their properties, and the wait for a topic.
package console

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/internal/properties"
	"github.com/klamm/klamm/internal/suggest"
)

// Properties remember which of them were asked for, so that none is ignored in silence, and what was wrong with them.
type Properties struct {
	kind   string
	values map[string]string
	asked  map[string]bool
	errs   []error
}

// NewProperties takes values over. The kind, such as "client", is for messages.
func NewProperties(kind string, values map[string]string) *Properties {
	return &Properties{kind: kind, values: values, asked: map[string]bool{}}
}

// ReadProperties reads a file, if one is named, and lays key=value pairs over it.
func ReadProperties(kind, file string, pairs []string) (*Properties, error) {
	values := map[string]string{}
	if file != "" {
		data, err := os.ReadFile(file)
		if err == nil {
			values, err = properties.ParseMap(data)
		}
		if err != nil {
			return nil, fmt.Errorf("--%s-config %s: %w", kind, file, err)
		}
	}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		values[name] = value
	}
	return NewProperties(kind, values), nil
}

// Set lets a flag take a property's place.
func (p *Properties) Set(name, value string) { p.values[name] = value }

// Has reports whether a property is set.
func (p *Properties) Has(name string) bool {
	_, ok := p.values[name]
	return ok
}

// Raw returns a property as it is, spaces included.
func (p *Properties) Raw(name, fallback string) string {
	if p.asked[name] = true; p.Has(name) {
		return p.values[name]
	}
	return fallback
}

// Text returns a property without the spaces around it.
func (p *Properties) Text(name, fallback string) string {
	return strings.TrimSpace(p.Raw(name, fallback))
}

// OneOf returns a property in lower case. The first word is the default.
func (p *Properties) OneOf(name string, words ...string) string {
	word := strings.ToLower(p.Text(name, words[0]))
	if !slices.Contains(words, word) {
		p.Refuse(name, "one of "+strings.Join(words, ", "))
		return words[0]
	}
	return word
}

// Bool returns a property that is true or false.
func (p *Properties) Bool(name string, fallback bool) bool {
	return p.OneOf(name, strconv.FormatBool(fallback), strconv.FormatBool(!fallback)) == "true"
}

// Int returns a property within bounds.
func (p *Properties) Int(name string, fallback, least, most int) int {
	n, err := strconv.Atoi(p.Text(name, strconv.Itoa(fallback)))
	if err != nil || n < least || n > most {
		p.Refuse(name, fmt.Sprintf("a number from %d to %d", least, most))
		return fallback
	}
	return n
}

// Millis returns a time. One outside the bounds, which Kafka's clients would take, gives way to the nearest.
func (p *Properties) Millis(name string, fallback, least, most time.Duration) time.Duration {
	n := int64(p.Int(name, int(fallback.Milliseconds()), 0, math.MaxInt))
	return time.Duration(min(max(n, least.Milliseconds()), most.Milliseconds())) * time.Millisecond
}

// Forever is the longest time that the protocol has room for.
const Forever = math.MaxInt32 * time.Millisecond

// Accept takes a property as obeyed if it has one of the values, which describe what the tool does anyway.
func (p *Properties) Accept(name string, values ...string) {
	if slices.Contains(values, strings.TrimSpace(p.values[name])) {
		p.asked[name] = true
	}
}

// Refuse records that a property should be something else.
func (p *Properties) Refuse(name, wanted string) {
	p.Fail(fmt.Errorf("the %s property %s is %q, but must be %s", p.kind, name, p.values[name], wanted))
}

// Fail records a mistake for [Properties.Finish].
func (p *Properties) Fail(err error) { p.errs = append(p.errs, err) }

// Finish returns the mistakes, and warns of each property that nobody has asked for. Values may be secret, so it shows none.
func (p *Properties) Finish(stderr io.Writer) error {
	for _, name := range slices.Sorted(maps.Keys(p.values)) {
		if !p.asked[name] {
			fmt.Fprintf(stderr, "Warning: the %s property %s has no effect here%s\n", p.kind, human.Text(name), suggest.Hint(name, maps.Keys(p.asked)))
		}
	}
	return errors.Join(p.errs...)
}

// ClientOptions reads what producers and consumers have in common, and passes over what package clientflags reads.
func (p *Properties) ClientOptions(clientID string, metadataAge time.Duration) []kgo.Opt {
	read := []string{"bootstrap.servers", "default.api.timeout.ms", "security.protocol"}
	protocol := strings.ToUpper(p.Text("security.protocol", ""))
	if strings.HasPrefix(protocol, "SASL_") {
		read = append(read, "sasl.mechanism", "sasl.jaas.config")
	}
	if strings.HasSuffix(protocol, "SSL") {
		for name := range strings.FieldsSeq(`protocol enabled.protocols cipher.suites endpoint.identification.algorithm key.password
			keystore.location keystore.type keystore.password keystore.key keystore.certificate.chain
			truststore.location truststore.type truststore.password truststore.certificates`) {
			read = append(read, "ssl."+name)
		}
	}
	for _, name := range read {
		p.asked[name] = true
	}
	const leastAge = 100 * time.Millisecond
	backoff := p.Millis("retry.backoff.ms", 20*time.Millisecond, time.Millisecond, time.Hour)
	ceiling := p.Millis("retry.backoff.max.ms", max(backoff, time.Second), time.Millisecond, time.Hour)
	return []kgo.Opt{
		kgo.ClientID(p.Text("client.id", clientID)),
		kgo.MetadataMinAge(leastAge), kgo.MetadataMaxAge(p.Millis("metadata.max.age.ms", metadataAge, leastAge, time.Hour)),
		kgo.ConnIdleTimeout(p.Millis("connections.max.idle.ms", 30*time.Second, 100*time.Millisecond, 15*time.Minute)),
		kgo.RetryBackoffFn(func(tries int) time.Duration { return min(backoff<<min(max(tries-1, 0), 10), ceiling) }),
	}
}
