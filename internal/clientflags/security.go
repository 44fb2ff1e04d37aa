package clientflags

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/klamm/klamm/internal/configtype"
	"github.com/klamm/klamm/internal/jaas"
	"github.com/klamm/klamm/internal/saslclient"
	"github.com/klamm/klamm/internal/tlsconfig"
)

// security is how a client protects its connections. Each part is nil if the protocol has none.
type security struct {
	tls  *tlsconfig.Config
	sasl sasl.Mechanism
}

func protocolName(withSASL, withTLS bool) (name string) {
	if withSASL {
		name = "SASL_"
	}
	if withTLS {
		return name + "SSL"
	}
	return name + "PLAINTEXT"
}

func readSecurity(file map[string]string) (s security, err error) {
	get := func(name string) string { return strings.TrimSpace(file[name]) }
	protocol := strings.ToUpper(cmp.Or(get("security.protocol"), "PLAINTEXT"))
	withSASL, withTLS := strings.HasPrefix(protocol, "SASL_"), strings.HasSuffix(protocol, "SSL")
	if protocol != protocolName(withSASL, withTLS) {
		return s, fmt.Errorf("security.protocol is %q, but must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL", protocol)
	}
	for _, name := range slices.Sorted(maps.Keys(file)) {
		used := withTLS && strings.HasPrefix(name, "ssl.") || withSASL && strings.HasPrefix(name, "sasl.")
		if used && strings.HasSuffix(name, ".class") && get(name) != "" {
			return s, fmt.Errorf("it sets %q, but Klamm runs no Java classes", name)
		}
	}
	if withTLS {
		_, hostCheckSet := file["ssl.endpoint.identification.algorithm"]
		hostCheck := strings.ToLower(get("ssl.endpoint.identification.algorithm"))
		s.tls, err = tlsconfig.Settings{
			KeyStore: tlsconfig.Store{
				Location: get("ssl.keystore.location"), Type: get("ssl.keystore.type"), Password: get("ssl.keystore.password"),
				Inline: tlsconfig.InlinePair(get("ssl.keystore.key"), get("ssl.keystore.certificate.chain")),
			},
			TrustStore: tlsconfig.Store{
				Location: get("ssl.truststore.location"), Type: get("ssl.truststore.type"), Password: get("ssl.truststore.password"),
				Inline: get("ssl.truststore.certificates"),
			},
			KeyPassword: get("ssl.key.password"), Protocol: get("ssl.protocol"), AnyHost: hostCheckSet && hostCheck == "",
			Protocols: configtype.Split(get("ssl.enabled.protocols")), CipherSuites: configtype.Split(get("ssl.cipher.suites")),
		}.Load()
	}
	if withSASL && err == nil {
		s.sasl, err = readLogin(get("sasl.mechanism"), get("sasl.jaas.config"))
	}
	return s, err
}

func readLogin(mechanism, line string) (sasl.Mechanism, error) {
	if mechanism == "" {
		return nil, errors.New("set sasl.mechanism to PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
	}
	if err := saslclient.CheckMechanism(mechanism); err != nil {
		return nil, fmt.Errorf("sasl.mechanism: %w", err)
	}
	source := "sasl.jaas.config"
	entry, err := jaas.ParseLine(line)
	switch path := jaas.FileOf(os.Getenv("KAFKA_OPTS")); {
	case line != "":
	case path != "":
		source = fmt.Sprintf("the JAAS file %q of KAFKA_OPTS", path)
		entry, err = readClientSection(path)
	default:
		err = errors.New(`set it to: org.apache.kafka.common.security.scram.ScramLoginModule required username="..." password="...";`)
	}
	var login sasl.Mechanism
	if err == nil {
		login, err = saslclient.New(mechanism, entry)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	return login, nil
}

func readClientSection(path string) (jaas.Entry, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return jaas.Entry{}, err
	}
	sections, err := jaas.ParseFile(string(text))
	if err != nil || len(sections["KafkaClient"]) == 0 {
		return jaas.Entry{}, cmp.Or(err, errors.New("it has no section KafkaClient: add one, or set sasl.jaas.config"))
	}
	return sections["KafkaClient"][0], nil
}

func (s security) protocol() string { return protocolName(s.sasl != nil, s.tls != nil) }
