// Package childwire is what a broker and a coordination backend in a child process say to each other.
// docs/backend-protocol.md is its specification.
package childwire

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/sdk/abi"
)

// Service has two methods. Both are streams each way.
const Service, OpenMethod, SessionMethod = "klamm.coordination.v1.Backend", "Open", "Session"

const (
	// MaxMessage bounds a message's JSON, and MaxFrame the message.
	MaxMessage = 32 << 20
	MaxFrame   = MaxMessage + 16
	// MaxCalls is how many of a session's calls may be unanswered.
	MaxCalls = 256
)

// Handshake returns go-plugin's part of the protocol, with its version.
func Handshake() plugin.HandshakeConfig {
	return plugin.HandshakeConfig{ProtocolVersion: 1, MagicCookieKey: abi.CookieKey, MagicCookieValue: "coordination"}
}

// Open is the broker's first message to a process.
type Open struct {
	Settings map[string]string `json:"settings"`
	// Each end of a session sends something every BeatMillis, and gives the other up after MaxSilentBeats.
	BeatMillis     int64 `json:"beat_ms"`
	MaxSilentBeats int   `json:"max_silent_beats"`
}

// Beat returns the time between two beats.
func (o Open) Beat() time.Duration { return time.Duration(o.BeatMillis) * time.Millisecond }

// Opened answers Open.
type Opened struct {
	MaxOps   int    `json:"max_ops,omitempty"`
	MaxBytes int    `json:"max_bytes,omitempty"`
	Error    *Error `json:"error,omitempty"`
}

// The calls of a session.
const (
	Get           = "get"
	Children      = "children"
	Commit        = "commit"
	WatchNode     = "watch_node"
	WatchChildren = "watch_children"
)

// A Request is a broker's message in a session. An empty one is a beat.
type Request struct {
	ID   int64  `json:"id,omitempty"`
	Call string `json:"call,omitempty"`
	Path string `json:"path,omitempty"`
	Ops  []Op   `json:"ops,omitempty"`
	// Cancel has the ids of calls and watches that are no longer wanted.
	Cancel []int64 `json:"cancel,omitempty"`
}

// An Op is a [coordination.Op].
type Op struct {
	Kind    coordination.OpKind `json:"kind"`
	Path    string              `json:"path"`
	Data    []byte              `json:"data,omitempty"`
	Version int32               `json:"version"`
}

// The states of a session. It is Connecting until it has an id.
const (
	Connecting = "connecting"
	Connected  = "connected"
	InDoubt    = "in_doubt"
	Ended      = "ended"
)

// News is a child's message in a session. With a state alone it is a beat.
type News struct {
	State   string                 `json:"state"`
	Session coordination.SessionID `json:"session,omitempty,string"`
	// Error says why the state is Ended.
	Error *Error `json:"error,omitempty"`
	// Fired has the ids of watches.
	Fired []int64 `json:"fired,omitempty"`
	Reply *Reply  `json:"reply,omitempty"`
}

// A Reply answers a call.
type Reply struct {
	ID      int64    `json:"id"`
	Error   *Error   `json:"error,omitempty"`
	Node    *Node    `json:"node,omitempty"`
	Names   []string `json:"names,omitempty"`
	Results []Result `json:"results,omitempty"`
}

// A Node is a [coordination.Node]. Numbers that may need all 64 bits are strings.
type Node struct {
	Data          []byte                 `json:"data,omitempty"`
	Version       int32                  `json:"version"`
	Created       int64                  `json:"created,string"`
	Modified      int64                  `json:"modified,string"`
	CreatedMillis int64                  `json:"created_ms"`
	Owner         coordination.SessionID `json:"owner,omitempty,string"`
}

// A Result is a [coordination.Result].
type Result struct {
	Path    string `json:"path"`
	Version int32  `json:"version,omitempty"`
}

// ErrMalformed is wrapped by the error for a message that breaks the protocol.
var ErrMalformed = errors.New("it broke the protocol")

// ErrTooLong is a message beyond MaxMessage. Nothing of it was sent.
var ErrTooLong = fmt.Errorf("the message is longer than %d MiB", MaxMessage>>20)

// A Stream is either end of a gRPC stream.
type Stream interface {
	SendMsg(any) error
	RecvMsg(any) error
}

// Describe returns gRPC's description of a method. A client has no handler.
func Describe(method string, handler grpc.StreamHandler) grpc.StreamDesc {
	return grpc.StreamDesc{StreamName: method, ServerStreams: true, ClientStreams: true, Handler: handler}
}

// Encode returns a message for SendMsg, which shares no memory with v.
func Encode(v any) (*wrapperspb.BytesValue, error) {
	text, err := json.Marshal(v)
	if len(text) > MaxMessage {
		return nil, ErrTooLong
	}
	return wrapperspb.Bytes(text), err
}

// Send encodes and sends a message.
func Send(s Stream, v any) error {
	message, err := Encode(v)
	if err != nil {
		return err
	}
	return s.SendMsg(message)
}

// Receive reads a message.
func Receive[T any](s Stream) (v T, _ error) {
	var message wrapperspb.BytesValue
	if err := s.RecvMsg(&message); err != nil {
		return v, err
	}
	if err := json.Unmarshal(message.Value, &v); err != nil {
		return v, fmt.Errorf("%w: %.200s", ErrMalformed, err.Error())
	}
	return v, nil
}
