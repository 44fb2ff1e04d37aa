package listeners

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/klamm/klamm/kernel/config"
)

const plaintext = "PLAINTEXT"

var securityProtocols = []string{plaintext, "SSL", "SASL_PLAINTEXT", "SASL_SSL"}

var (
	listeners = config.List("listeners", []string{"PLAINTEXT://localhost:9092"},
		"Where to listen, as NAME://host:port. An empty host is every interface, localhost is both 127.0.0.1 and ::1, "+
			"and port 0 is any free port. If only advertised.listeners is set, its ports are opened on every interface.",
		config.Check(checkAddresses))
	advertised = config.List("advertised.listeners", nil,
		"Where clients and brokers are told to connect, if that differs from listeners. "+
			"An empty host is this machine's name, and port 0 the port that is listened on.",
		config.Check(checkAddresses))
	protocolMap = config.List("listener.security.protocol.map",
		[]string{"PLAINTEXT:PLAINTEXT", "SSL:SSL", "SASL_PLAINTEXT:SASL_PLAINTEXT", "SASL_SSL:SASL_SSL"},
		"The security protocol of each listener, as NAME:PROTOCOL. Any but PLAINTEXT needs the security module.")
	interBrokerName = config.String("inter.broker.listener.name", "",
		"The listener by which brokers reach each other. The default is PLAINTEXT, or else the first that is advertised.")
	interBrokerProtocol = config.String("security.inter.broker.protocol", plaintext,
		"The security protocol between brokers, whose listener has that name. Set it or inter.broker.listener.name.",
		config.Check(checkProtocol))
	controllerNames = config.List("controller.listener.names", nil,
		"The listeners that serve no Kafka client. The first is the port of a quorum's voters.")

	legacyPort = config.Int("port", 9092, "An old way to set the port of listeners.", config.Between(0, 65535))
	legacyHost = config.String("host.name", "", "An old way to set the host of listeners.")

	legacyAdvertisedPort = config.Int("advertised.port", 0, "An old way to set the port of advertised.listeners.",
		config.Between(0, 65535))
	legacyAdvertisedHost = config.String("advertised.host.name", "", "An old way to set the host of advertised.listeners.")

	sendBufferBytes = config.Int("socket.send.buffer.bytes", -1,
		"The send buffer of each connection. With -1 the operating system sizes it as it goes.", config.AtLeast(-1))
	receiveBufferBytes = config.Int("socket.receive.buffer.bytes", -1,
		"The receive buffer of each connection. With -1 the operating system sizes it as it goes.", config.AtLeast(-1))
)

// Keys returns the settings that describe listeners.
func Keys() []config.Declared {
	return []config.Declared{
		listeners, advertised, protocolMap, interBrokerName, interBrokerProtocol, controllerNames,
		legacyPort, legacyHost, legacyAdvertisedPort, legacyAdvertisedHost, sendBufferBytes, receiveBufferBytes,
	}
}

func checkProtocol(name string) error {
	if !slices.Contains(securityProtocols, normalName(name)) {
		return fmt.Errorf("the security protocol must be one of %s", strings.Join(securityProtocols, ", "))
	}
	return nil
}

var errNoListener = errors.New("there is no listener for clients: add one such as PLAINTEXT://localhost:9092")
