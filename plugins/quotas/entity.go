package quotas

import (
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/sdk"
)

// The types of an entity's parts, as the protocol spells them.
const (
	userType   = "user"
	clientType = "client-id"
	ipType     = "ip"
)

type service struct{ config *config.Live }

func isClient(e sdk.Entity) bool {
	return e.Kind == sdk.ClientEntity || e.Kind == sdk.UserEntity || e.Kind == sdk.UserClientEntity
}

// parts is an entity as the protocol has it: a name for each type, where the empty name is the default.
type parts map[string]string

func partsOf(e sdk.Entity) parts {
	switch e.Kind {
	case sdk.UserEntity:
		return parts{userType: e.Name}
	case sdk.ClientEntity:
		return parts{clientType: e.Name}
	default:
		return parts{userType: e.Name, clientType: e.Client}
	}
}

func (p parts) entity() (sdk.Entity, error) {
	user, hasUser := p[userType]
	client, hasClient := p[clientType]
	switch {
	case hasUser && hasClient:
		return sdk.Entity{Kind: sdk.UserClientEntity, Name: user, Client: client}, nil
	case hasUser:
		return sdk.Entity{Kind: sdk.UserEntity, Name: user}, nil
	case hasClient:
		return sdk.Entity{Kind: sdk.ClientEntity, Name: client}, nil
	}
	return sdk.Entity{}, refusal.InvalidRequest.Because("Invalid empty client quota entity")
}
