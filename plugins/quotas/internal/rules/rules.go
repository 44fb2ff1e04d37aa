// Package rules is the quotas that are set, and Kafka's order of precedence among them.
package rules

import (
	"math"

	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/sdk"
)

// A Resource is something that a quota limits.
type Resource int

// The resources. The first two are counted in bytes, and the last in seconds.
const (
	Produced Resource = iota
	Fetched
	Busy
	resources
)

var (
	onClients = config.On(sdk.ClientEntity, sdk.UserEntity, sdk.UserClientEntity)

	keys = [resources]config.Key[float64]{
		Produced: config.Double("producer_byte_rate", 0, "The bytes of records that may be produced a second, on each broker.",
			onClients, config.Between(1, float64(math.MaxInt64))),
		Fetched: config.Double("consumer_byte_rate", 0, "The bytes of records that may be fetched a second, on each broker.",
			onClients, config.Between(1, float64(math.MaxInt64))),
		Busy: config.Double("request_percentage", 0, "The time that each broker may spend handling requests, in percent of one core.",
			onClients, config.Between(0.001, math.MaxInt32)),
	}
)

// Keys returns the settings of clients and users.
func Keys() []config.Key[float64] { return append([]config.Key[float64](nil), keys[:]...) }

// Rules never change.
type Rules struct {
	perSecond [resources]map[sdk.Entity]float64
}

// From returns nil if no quota is set.
func From(snapshot *config.Snapshot) *Rules {
	var r Rules
	found := false
	for resource, key := range keys {
		r.perSecond[resource] = map[sdk.Entity]float64{}
		for entity, values := range snapshot.Quotas() {
			if !key.IsSet(values) {
				continue
			}
			found, r.perSecond[resource][entity] = true, key.Get(values)
			if Resource(resource) == Busy {
				r.perSecond[resource][entity] /= 100
			}
		}
	}
	if !found {
		return nil
	}
	return &r
}

// A Pool is the callers who share one allowance. It names real users and client ids:
// a default quota is given to each of them, not split among them.
type Pool struct {
	Resource     Resource
	Kind         sdk.EntityKind
	User, Client string
}

// Find returns the quota that applies to a user with a client id, and whom they share it with.
func (r *Rules) Find(resource Resource, user, client string) (perSecond float64, pool Pool, ok bool) {
	set := r.perSecond[resource]
	if len(set) == 0 {
		return 0, pool, false
	}
	const byDefault = ""
	for _, e := range [...]sdk.Entity{
		{Kind: sdk.UserClientEntity, Name: user, Client: client},
		{Kind: sdk.UserClientEntity, Name: user, Client: byDefault},
		{Kind: sdk.UserEntity, Name: user},
		{Kind: sdk.UserClientEntity, Name: byDefault, Client: client},
		{Kind: sdk.UserClientEntity, Name: byDefault, Client: byDefault},
		{Kind: sdk.UserEntity, Name: byDefault},
		{Kind: sdk.ClientEntity, Name: client},
		{Kind: sdk.ClientEntity, Name: byDefault},
	} {
		if perSecond, ok = set[e]; !ok {
			continue
		}
		pool = Pool{Resource: resource, Kind: e.Kind}
		if e.Kind != sdk.ClientEntity {
			pool.User = user
		}
		if e.Kind != sdk.UserEntity {
			pool.Client = client
		}
		return perSecond, pool, true
	}
	return 0, pool, false
}
