// Package confignode spells the paths and contents of the config nodes in the coordination tree.
// Those under /config are Kafka 3.9's.
package confignode

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/klamm/klamm/sdk"
)

// The parents of the nodes, and the prefixes of the sequential ones.
const (
	Root          = "/config"
	Changes       = Root + "/changes"
	ChangePrefix  = "config_change_"
	History       = "/klamm/config-history"
	HistoryPrefix = "change_"

	defaultName = "<default>"
)

// MaxHistory is how many of its latest config changes a cluster remembers.
const MaxHistory = 1000

// Folders returns the nodes that must exist before any config is read or written.
func Folders() []string {
	return []string{Changes, History, Root + "/brokers", Root + "/clients", Root + "/ips", Root + "/topics", Root + "/users"}
}

// Path returns the path of an entity's node.
func Path(e sdk.Entity) string { return Root + "/" + entityPath(e) }

func entityPath(e sdk.Entity) string {
	if e.Kind == sdk.UserClientEntity {
		return "users/" + escape(e.Name) + "/clients/" + escape(e.Client)
	}
	return string(e.Kind) + "s/" + escape(e.Name)
}

// escape follows Kafka's Sanitizer, which leaves broker ids and legal topic names as they are.
func escape(name string) string {
	return cmp.Or(strings.NewReplacer("+", "%20", "~", "%7E").Replace(url.QueryEscape(name)), defaultName)
}

func unescape(name string) (string, error) {
	if name == defaultName {
		return "", nil
	}
	return url.QueryUnescape(name)
}

// ParsePath is the inverse of [Path].
func ParsePath(path string) (sdk.Entity, error) {
	var (
		e            sdk.Entity
		err1, err2   error
		parts        = strings.Split(strings.TrimPrefix(path, Root+"/"), "/")
		kind, plural = strings.CutSuffix(parts[0], "s")
	)
	switch e.Kind = sdk.EntityKind(kind); {
	case len(parts) == 4 && parts[0] == "users" && parts[2] == "clients":
		e.Kind = sdk.UserClientEntity
		e.Client, err2 = unescape(parts[3])
	case len(parts) == 2 && plural && (e.Kind == sdk.BrokerEntity || e.Kind == sdk.TopicEntity ||
		e.Kind == sdk.ClientEntity || e.Kind == sdk.UserEntity || e.Kind == sdk.IPEntity):
	default:
		return e, fmt.Errorf("%.200q is not the path of an entity", path)
	}
	e.Name, err1 = unescape(parts[1])
	return e, cmp.Or(err1, err2)
}

// Encode returns the content of an entity's node.
func Encode(config map[string]string) []byte {
	if config == nil {
		config = map[string]string{}
	}
	return marshal(struct {
		Version int               `json:"version"`
		Config  map[string]string `json:"config"`
	}{1, config})
}

// Decode is the inverse of [Encode]. A node without data has no config. The error never quotes
// the data, which may hold secrets.
func Decode(data []byte) (map[string]string, error) {
	var node struct{ Config map[string]json.RawMessage }
	if len(data) > 0 && (json.Unmarshal(data, &node) != nil || node.Config == nil) {
		return nil, errors.New(`the node does not hold {"version":1,"config":{"key":"value"}}`)
	}
	config := make(map[string]string, len(node.Config))
	for name, raw := range node.Config {
		// A hand that edits the node tends to forget the quotes around a number.
		value := string(raw)
		_ = json.Unmarshal(raw, &value)
		config[name] = value
	}
	return config, nil
}

type notification struct {
	Version    int    `json:"version"`
	EntityPath string `json:"entity_path"`
	EntityType string `json:"entity_type,omitempty"` // version 1
	EntityName string `json:"entity_name,omitempty"` // version 1
}

// EncodeNotification returns the content of a node that says that an entity changed.
func EncodeNotification(e sdk.Entity) []byte {
	return marshal(notification{Version: 2, EntityPath: entityPath(e)})
}

// DecodeNotification reads both versions that Kafka has written.
func DecodeNotification(data []byte) (sdk.Entity, error) {
	var n notification
	if err := json.Unmarshal(data, &n); err != nil {
		return sdk.Entity{}, err
	}
	return ParsePath(cmp.Or(n.EntityPath, n.EntityType+"/"+n.EntityName))
}

// Sequence returns the number of a sequential node.
func Sequence(name, prefix string) (n int64, ok bool) {
	digits, ok := strings.CutPrefix(name, prefix)
	n, err := strconv.ParseInt(digits, 10, 64)
	return n, ok && err == nil && n >= 0
}

// A Record is the content of a history node.
type Record struct {
	Version     int        `json:"version"`
	TimestampMs int64      `json:"timestamp"`
	Principal   string     `json:"principal"`
	Note        string     `json:"note,omitempty"`
	Entity      sdk.Entity `json:"entity"`
	// Old and New are the entity's whole config as its node holds it, so with secrets encrypted.
	Old map[string]string `json:"old"`
	New map[string]string `json:"new"`
	// Changed names the keys that differ, which ciphertexts cannot tell.
	Changed []string `json:"changed"`
}

// EncodeRecord returns the content of a history node.
func EncodeRecord(r Record) []byte {
	r.Version = 1
	return marshal(r)
}

// DecodeRecord is the inverse of [EncodeRecord].
func DecodeRecord(data []byte) (Record, error) {
	var r Record
	if json.Unmarshal(data, &r) != nil || r.Version != 1 {
		return Record{}, errors.New("the node does not hold a history record of version 1")
	}
	return r, nil
}

func marshal(v any) []byte {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false) // "<default>" stays readable.
	if err := encoder.Encode(v); err != nil {
		panic(err) // Strings, numbers and maps of them always encode.
	}
	return []byte(strings.TrimSuffix(out.String(), "\n"))
}
