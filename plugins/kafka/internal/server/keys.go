package server

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/klamm/klamm/kernel/config"
)

const defaultRequestMemory = 256 << 20

var (
	maxRequestBytes = config.Int("socket.request.max.bytes", 100<<20,
		"The largest request. A larger one closes its connection. Every API but Produce has a lower cap of its own.",
		config.AtLeast(1))
	requestMemory = config.Long("queued.max.request.bytes", defaultRequestMemory,
		"The memory for all requests over 64 KiB that are being received or handled. One request at a time may exceed it. "+
			"As much again is for decoding. Zero or less means the default.")
	connectionMemory = config.Long("connections.max.memory.bytes", 4<<30,
		"The memory for connections, with their small requests, their requests that wait, and the replies that their clients "+
			"have yet to take. Beyond it, those that have held the most for the longest are closed.", config.AtLeast(1<<20))
	maxIdle = config.Millis("connections.max.idle.ms", 10*time.Minute,
		"A connection is closed when it has completed no request and taken no reply for this long. Zero or less means never.")
	maxLogin = config.Millis("connection.authentication.timeout.ms", 10*time.Second,
		"A new connection is closed unless it has finished its TLS handshake and its SASL login within this time.", config.AtLeast(1))

	ioThreads = config.Int("num.io.threads", 8,
		"How many requests are decoded and handled at once, which includes checking and appending batches. Waiting doesn't count.",
		config.AtLeast(1), config.ClusterWide())
	networkThreads = config.Int("num.network.threads", 3,
		"How many connections copy from their socket or encode a reply at once. Waiting for a client doesn't count.",
		config.AtLeast(1), config.ClusterWide())

	maxConnections = config.Int("max.connections", 100_000,
		"The most connections, if the limit on open files allows as many. If this is set, further ones wait; otherwise idle ones "+
			"are closed to make room. If there are several listeners, the one between brokers is exempt.",
		config.AtLeast(0), config.ClusterWide())
	maxPerIP = config.Int("max.connections.per.ip", 50_000,
		"The most connections from one address. Further ones are closed.",
		config.AtLeast(0), config.ClusterWide())
	maxPerIPOverrides = config.String("max.connections.per.ip.overrides", "",
		"Exceptions to max.connections.per.ip, such as app1:100,10.0.0.7:200. Names are resolved when the value changes.",
		config.Check(func(text string) error { _, err := parseOverrides(text); return err }), config.ClusterWide())
	maxCreationRate = config.Int("max.connection.creation.rate", math.MaxInt32,
		"The most new connections a second. Further ones wait. If there are several listeners, the one between brokers is exempt.",
		config.AtLeast(1), config.ClusterWide())
)

// Keys returns the settings of the server.
func Keys() []config.Declared {
	return []config.Declared{
		maxRequestBytes, requestMemory, connectionMemory, maxIdle, maxLogin, ioThreads, networkThreads,
		maxConnections, maxPerIP, maxPerIPOverrides, maxCreationRate,
	}
}

// parseOverrides returns the limit of each host.
func parseOverrides(text string) (map[string]int, error) {
	limits := map[string]int{}
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item == "" {
			continue
		}
		colon := strings.LastIndexByte(item, ':')
		limit, err := strconv.ParseUint(strings.TrimSpace(item[colon+1:]), 10, 31)
		if colon < 1 || err != nil {
			return nil, fmt.Errorf("write %q as host:count, such as 10.0.0.7:200", item)
		}
		limits[strings.Trim(item[:colon], "[] ")] = int(limit)
	}
	return limits, nil
}
