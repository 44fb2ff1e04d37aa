package sdk

import (
	"cmp"
	"context"
	"fmt"
)

// A ConfigHandler guards changes to config and topics, and acts on config once it is stored.
// Either function may be nil. Neither is shown a secret.
type ConfigHandler struct {
	// Review is asked before a change, on the one broker that serves it, and may be asked again
	// when two changes race. The change has passed validation. An error refuses it.
	// Reviews can run at the same time, and none may have an effect: the change can still fail.
	Review func(context.Context, Change) (Verdict, error)

	// Apply is told an entity's whole config on every broker: at start, and after each change.
	// Calls come one at a time. One that fails is repeated with the config of that moment, so
	// Apply must take the same news twice.
	Apply func(context.Context, EntityConfig) error
}

// An EntityKind is a kind of thing that has config.
type EntityKind string

// The kinds of entity.
const (
	BrokerEntity     EntityKind = "broker"
	TopicEntity      EntityKind = "topic"
	ClientEntity     EntityKind = "client"
	UserEntity       EntityKind = "user"
	UserClientEntity EntityKind = "user-client"
	IPEntity         EntityKind = "ip"
)

// An Entity is a thing that has config.
type Entity struct {
	Kind EntityKind `json:"kind"`
	// Name is the broker id, topic, client id, user or address. The empty name is the default
	// for all of its kind; topics have none, since their defaults are broker keys.
	Name string `json:"name,omitempty"`
	// Client is the client id of a [UserClientEntity], whose Name is the user. Empty is the default.
	Client string `json:"client,omitempty"`
}

// String names the entity for people: "topic orders", "user ana, client <default>".
func (e Entity) String() string {
	name := cmp.Or(e.Name, "<default>")
	if e.Kind == UserClientEntity {
		return fmt.Sprintf("user %s, client %s", name, cmp.Or(e.Client, "<default>"))
	}
	return fmt.Sprintf("%s %s", e.Kind, name)
}

// An Action is what a [Change] sets out to do.
type Action string

// The actions that a handler reviews.
const (
	AlterConfig     Action = "alter-config"
	CreateTopic     Action = "create-topic"
	AutoCreateTopic Action = "auto-create-topic"
	GrowTopic       Action = "grow-topic"
	DeleteTopic     Action = "delete-topic"
)

// A Change is a request that has not been carried out yet.
type Change struct {
	Action Action `json:"action"`
	Entity Entity `json:"entity"`
	// Principal is who asks, such as "User:ana".
	Principal string `json:"principal"`
	// Before is empty when a topic is created, and After when one is deleted.
	Before EntityState `json:"before"`
	After  EntityState `json:"after"`
	// Settings are the handler's own, as they apply to the broker. A topic's do not count, or
	// whoever creates it would choose its guard.
	Settings Values `json:"settings,omitempty"`
}

// An EntityState is an entity on one side of a [Change].
type EntityState struct {
	// Config holds the keys that are set on the entity itself.
	Config Values `json:"config,omitempty"`
	// Effective holds every key of the entity, with what it inherits from the layers below.
	Effective Values `json:"effective,omitempty"`
	// Partitions and ReplicationFactor are set when a topic is created, grown or deleted.
	Partitions        int32 `json:"partitions,omitempty"`
	ReplicationFactor int16 `json:"replication_factor,omitempty"`
}

// A Verdict is a handler's answer to a [Change]. The zero Verdict allows it.
type Verdict struct {
	// Deny refuses the change, and is the message that the client gets.
	Deny string `json:"deny,omitempty"`
	// Warnings are logged, and shown by Klamm's own tools.
	Warnings []string `json:"warnings,omitempty"`
	// Set and Unset patch After.Config. The result is validated again, and later handlers see it.
	// Growing or deleting a topic stores no config, so a patch does nothing there.
	Set   map[string]string `json:"set,omitempty"`
	Unset []string          `json:"unset,omitempty"`
}

// An EntityConfig is what is stored for an entity.
type EntityConfig struct {
	Entity Entity `json:"entity"`
	// Config holds the keys that are set on the entity itself. It is empty when the last one was
	// removed, or the topic deleted.
	Config Values `json:"config,omitempty"`
	// Settings are the handler's own, as they apply to the broker.
	Settings Values `json:"settings,omitempty"`
}
