package server

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"github.com/klamm/klamm/internal/capacity"
	"github.com/klamm/klamm/internal/limit"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel/config"
)

const (
	// resolveTimeout bounds the look-up of all names in max.connections.per.ip.overrides.
	resolveTimeout = 2 * time.Second
	// roomInterval is how often a connection that has no place looks for idle ones to close.
	roomInterval = 100 * time.Millisecond
)

var errTooManyFromAddress = errors.New("its address has reached max.connections.per.ip")

// A door keeps the limits on connections. Lowering one closes no connection that is open.
type door struct {
	alarms *alarms
	// descriptors is how many connections the process can afford, on all listeners together.
	descriptors   int
	closeIdle     func()
	creations     limit.Rate
	roomMade      wake.Signal
	overridesText string // as last resolved

	mu                   sync.Mutex
	maxTotal, maxPerAddr int
	chosen               bool // the operator has set maxTotal
	overrides            map[netip.Addr]int
	total                int
	perAddr              map[netip.Addr]int
}

func newDoor(alarms *alarms, descriptors int, closeIdle func()) *door {
	return &door{alarms: alarms, descriptors: descriptors, closeIdle: closeIdle, perAddr: map[netip.Addr]int{}}
}

// descriptorsForConnections leaves out those for the logs, and some for the admin API, the backend and calls to other brokers.
func descriptorsForConnections(settings *config.Values) int {
	files := capacity.Files()
	logs := capacity.LogFiles(files)
	var entries []config.Entry
	if settings != nil {
		entries = settings.Describe()
	}
	for _, e := range entries {
		if e.Name == "log.max.open.files" && e.Value != nil {
			set, _ := strconv.Atoi(*e.Value)
			logs = cmp.Or(set, logs)
		}
	}
	return max(files-logs-min(files/4, 1024), files/8)
}

func (d *door) reconfigure(settings *config.Values) {
	rate := maxCreationRate.Get(settings)
	if rate == math.MaxInt32 {
		rate = 0
	}
	d.creations.Set(float64(rate))

	overrides := d.overrides
	if text := maxPerIPOverrides.Get(settings); text != d.overridesText {
		d.overridesText, overrides = text, d.resolve(text)
	}
	d.mu.Lock()
	d.maxTotal, d.maxPerAddr, d.overrides = int(maxConnections.Get(settings)), int(maxPerIP.Get(settings)), overrides
	d.chosen = maxConnections.IsSet(settings)
	d.mu.Unlock()
	d.roomMade.Broadcast()
}

func (d *door) resolve(text string) map[netip.Addr]int {
	ctx, cancel := context.WithTimeout(context.Background(), resolveTimeout)
	defer cancel()
	byHost, _ := parseOverrides(text) // The key has checked it.
	byAddr := map[netip.Addr]int{}
	for host, most := range byHost {
		addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		if err != nil {
			d.alarms.logger.Warn("a host in max.connections.per.ip.overrides has no address, so its limit is not in force",
				"host", host, "error", err)
		}
		for _, addr := range addrs {
			byAddr[addr.Unmap()] = max(byAddr[addr.Unmap()], most)
		}
	}
	return byAddr
}

// A verdict is what the door says to a new connection.
type verdict int

const (
	admitted verdict = iota
	refused
	// queued is for the limit that the operator chose, at which Kafka too lets connections wait.
	queued
	// crowded is for a limit that nobody chose. Idle connections make room, so that they can't lock anyone out.
	crowded
)

// enter waits for the broker-wide limits, and counts the connection. Unless it fails, call leave.
func (d *door) enter(ctx context.Context, from netip.Addr, reserved bool) error {
	for ctx.Err() == nil {
		roomMade := d.roomMade.Next()
		var again <-chan time.Time
		switch v, most := d.try(from, reserved); v {
		case admitted:
			return d.pace(ctx, from, reserved)
		case refused:
			return errTooManyFromAddress
		case queued:
			d.alarms.raise("new connections wait, because max.connections are open", "limit", most)
		case crowded:
			d.alarms.raise("closing idle connections to make room for new ones; to keep more, raise ulimit -n or max.connections", "limit", most)
			d.closeIdle()
			again = time.After(roomInterval)
		}
		select {
		case <-roomMade:
		case <-again:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

// try counts the connection if it is admitted, and otherwise returns the limit that it met.
func (d *door) try(from netip.Addr, reserved bool) (verdict, int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	perAddr, ok := d.overrides[from]
	if !ok {
		perAddr = d.maxPerAddr
	}
	most := d.descriptors
	if !reserved {
		most = min(d.maxTotal, most-most/32) // Brokers get in without waiting for room to be made.
	}
	switch {
	case d.perAddr[from] >= perAddr:
		return refused, perAddr
	case d.total < most:
		d.total++
		d.perAddr[from]++
		return admitted, 0
	case d.chosen && most == d.maxTotal && !reserved:
		return queued, most
	}
	return crowded, most
}

func (d *door) pace(ctx context.Context, from netip.Addr, reserved bool) (err error) {
	if !reserved {
		if err = d.creations.Wait(ctx, 1); err != nil {
			d.leave(from)
		}
	}
	return err
}

func (d *door) leave(from netip.Addr) {
	d.mu.Lock()
	d.total--
	if d.perAddr[from]--; d.perAddr[from] == 0 {
		delete(d.perAddr, from)
	}
	d.mu.Unlock()
	d.roomMade.Broadcast()
}
