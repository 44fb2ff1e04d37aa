// Package klammwire is the layout of the two APIs that Klamm adds to Kafka's protocol. Both carry a name
// and bytes one way, and an error or bytes back, in Kafka's encoding without tags:
//
//	request:  name STRING, body BYTES
//	response: error_code INT16, error_message NULLABLE_STRING, body BYTES
package klammwire

import (
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The keys lie far from Kafka's, and from those of its other descendants. Clients ignore keys that they don't know.
const (
	// BrokerCall is one broker's question to another.
	BrokerCall kmsg.Key = 19200
	// AdminCall is a request to the admin API. Both bodies are HTTP/1.1 messages.
	AdminCall kmsg.Key = 19201
)

// NameOf names an API, whether it is Kafka's or Klamm's.
func NameOf(key kmsg.Key) string {
	switch key {
	case BrokerCall:
		return "KlammBrokerCall"
	case AdminCall:
		return "KlammAdminCall"
	default:
		return key.Name()
	}
}

// RequestFor returns an empty request, or nil if the key is neither Kafka's nor Klamm's.
func RequestFor(key kmsg.Key) kmsg.Request {
	if key == BrokerCall || key == AdminCall {
		return &Request{API: key}
	}
	return key.Request()
}

// v0 is a message that has one version.
type v0 struct{}

func (v0) MaxVersion() int16 { return 0 }
func (v0) GetVersion() int16 { return 0 }
func (v0) SetVersion(int16)  {}
func (v0) IsFlexible() bool  { return false }

// A Request is a [kmsg.Request]. After ReadFrom, Body points into what was read.
type Request struct {
	v0
	API  kmsg.Key
	Name string
	Body []byte
}

func (r *Request) Key() int16                  { return r.API.Int16() }
func (r *Request) ResponseKind() kmsg.Response { return &Response{API: r.API} }

func (r *Request) AppendTo(dst []byte) []byte {
	return kbin.AppendBytes(kbin.AppendString(dst, r.Name), r.Body)
}

func (r *Request) ReadFrom(src []byte) error {
	in := kbin.Reader{Src: src}
	r.Name, r.Body = in.String(), in.Bytes()
	return in.Complete()
}

// A Response is a [kmsg.Response]. After ReadFrom, Body points into what was read.
type Response struct {
	v0
	API          kmsg.Key
	ErrorCode    int16
	ErrorMessage *string
	Body         []byte
}

func (r *Response) Key() int16                { return r.API.Int16() }
func (r *Response) RequestKind() kmsg.Request { return &Request{API: r.API} }

func (r *Response) AppendTo(dst []byte) []byte {
	return kbin.AppendBytes(kbin.AppendNullableString(kbin.AppendInt16(dst, r.ErrorCode), r.ErrorMessage), r.Body)
}

func (r *Response) ReadFrom(src []byte) error {
	in := kbin.Reader{Src: src}
	r.ErrorCode, r.ErrorMessage, r.Body = in.Int16(), in.NullableString(), in.Bytes()
	return in.Complete()
}
