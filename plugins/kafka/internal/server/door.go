package server

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/klamm/klamm/internal/limit"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel/config"
)

// resolveTimeout bounds the look-up of all names in max.connections.per.ip.overrides.
const resolveTimeout = 2 * time.Second

var errTooManyFromAddress = errors.New("its address has reached max.connections.per.ip")

// A door keeps the limits on connections. Lowering one closes no connection that is open.
type door struct {
	logger        *slog.Logger
	creations     limit.Rate
	roomMade      wake.Signal
	overridesText string // as last resolved

	mu                   sync.Mutex
	maxTotal, maxPerAddr int
	overrides            map[netip.Addr]int
	total                int
	perAddr              map[netip.Addr]int
}

func newDoor(logger *slog.Logger) *door {
	return &door{logger: logger, perAddr: map[netip.Addr]int{}}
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
			d.logger.Warn("a host in max.connections.per.ip.overrides has no address, so its limit is not in force",
				"host", host, "error", err)
		}
		for _, addr := range addrs {
			byAddr[addr.Unmap()] = max(byAddr[addr.Unmap()], most)
		}
	}
	return byAddr
}

// enter waits for the broker-wide limits, and counts the connection. Unless it fails, call leave.
func (d *door) enter(ctx context.Context, from netip.Addr, reserved bool) error {
	var refused error
	err := d.roomMade.Until(ctx, func() (decided bool) {
		d.mu.Lock()
		defer d.mu.Unlock()
		most, ok := d.overrides[from]
		if !ok {
			most = d.maxPerAddr
		}
		switch {
		case d.perAddr[from] >= most:
			refused = errTooManyFromAddress
		case d.total >= d.maxTotal && !reserved:
			return false
		default:
			d.total++
			d.perAddr[from]++
		}
		return true
	})
	if err = errors.Join(err, refused); err != nil || reserved {
		return err
	}
	if err = d.creations.Wait(ctx, 1); err != nil {
		d.leave(from)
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
