package zookeeper

import (
	"crypto/tls"

	"github.com/klamm/klamm/internal/tlsconfig"
	"github.com/klamm/klamm/kernel/config"
)

var (
	tlsEnable = config.Bool("zookeeper.ssl.client.enable", false, "Connect to ZooKeeper with TLS.")

	keyStore = config.String("zookeeper.ssl.keystore.location", "",
		"A file with the broker's certificate chain and key, if ZooKeeper asks for one.")
	keyStoreType     = config.String("zookeeper.ssl.keystore.type", "", "PEM, PKCS12 or JKS. The key store's content decides among them.")
	keyStorePassword = config.Password("zookeeper.ssl.keystore.password", "", "The password of the key store, and of its key.")

	trustStore = config.String("zookeeper.ssl.truststore.location", "",
		"A file with the certificates that vouch for ZooKeeper. By default, those of the system.")
	trustStoreType     = config.String("zookeeper.ssl.truststore.type", "", "PEM, PKCS12 or JKS. The trust store's content decides among them.")
	trustStorePassword = config.Password("zookeeper.ssl.truststore.password", "", "The password of the trust store.")

	tlsProtocol = config.String("zookeeper.ssl.protocol", "TLSv1.2",
		"The oldest TLS version to use with ZooKeeper.", config.OneOf("TLS", "TLSv1.2", "TLSv1.3"))
	tlsProtocols = config.List("zookeeper.ssl.enabled.protocols", nil,
		"The TLS versions to use with ZooKeeper. It overrides zookeeper.ssl.protocol.", config.OneOf("TLSv1.2", "TLSv1.3"))
	cipherSuites = config.List("zookeeper.ssl.cipher.suites", nil,
		"The cipher suites to use with ZooKeeper. By default, all that Go counts as secure.")
	hostCheck = config.String("zookeeper.ssl.endpoint.identification.algorithm", "HTTPS",
		"With HTTPS, ZooKeeper's certificate must name the host dialled. If empty, any trusted certificate will do.",
		config.OneOf("HTTPS", "https", ""))
)

// tlsConfig returns nil if TLS is off.
func tlsConfig(v *config.Values) (*tls.Config, error) {
	if !tlsEnable.Get(v) {
		return nil, nil
	}
	settings := tlsconfig.Settings{
		Prefix:     "zookeeper.",
		KeyStore:   tlsconfig.Store{Location: keyStore.Get(v), Type: keyStoreType.Get(v), Password: keyStorePassword.Get(v)},
		TrustStore: tlsconfig.Store{Location: trustStore.Get(v), Type: trustStoreType.Get(v), Password: trustStorePassword.Get(v)},
		Protocols:  tlsProtocols.Get(v), CipherSuites: cipherSuites.Get(v), AnyHost: hostCheck.Get(v) == "",
	}
	if len(settings.Protocols) == 0 && tlsProtocol.Get(v) == "TLSv1.3" {
		settings.Protocols = []string{"TLSv1.3"}
	}
	loaded, err := settings.Load()
	if err != nil {
		return nil, err
	}
	return loaded.Client(""), nil
}
