// Package saslclient is the client's end of SASL, for the command line and the link between brokers.
package saslclient

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/klamm/klamm/internal/jaas"
)

// The mechanisms.
const (
	Plain       = "PLAIN"
	ScramSHA256 = "SCRAM-SHA-256"
	ScramSHA512 = "SCRAM-SHA-512"
)

const maxReplyBytes = 64 << 10

// CheckMechanism refuses a mechanism that Klamm lacks.
func CheckMechanism(name string) error {
	const choices = "choose PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512"
	switch name {
	case Plain, ScramSHA256, ScramSHA512:
		return nil
	case "GSSAPI":
		return errors.New("there is no GSSAPI (Kerberos) in Klamm: " + choices)
	case "OAUTHBEARER":
		return errors.New("there is no OAUTHBEARER in Klamm: " + choices)
	}
	return fmt.Errorf("%.100q is no SASL mechanism: %s", name, choices)
}

// CheckEntry refuses a JAAS entry that asks for what Klamm lacks.
func CheckEntry(e jaas.Entry) error {
	switch {
	case e.Module != "PlainLoginModule" && e.Module != "ScramLoginModule":
		return fmt.Errorf("the login module is %.100q, but Klamm runs no Java classes, and knows only PlainLoginModule and ScramLoginModule", e.Module)
	case strings.EqualFold(e.Options["tokenauth"], "true"):
		return errors.New("it sets tokenauth, but Klamm has no delegation tokens")
	}
	return nil
}

// New returns a mechanism, which has passed [CheckMechanism], that logs in as the entry says.
func New(mechanism string, e jaas.Entry) (sasl.Mechanism, error) {
	if err := CheckEntry(e); err != nil {
		return nil, err
	}
	switch user, password, ok := e.Login(); {
	case !ok:
		return nil, errors.New(`it needs the options username="..." and password="..."`)
	case mechanism == Plain:
		return plain.Auth{User: user, Pass: password}.AsMechanism(), nil
	case mechanism == ScramSHA256:
		return scram.Auth{User: user, Pass: password}.AsSha256Mechanism(), nil
	default:
		return scram.Auth{User: user, Pass: password}.AsSha512Mechanism(), nil
	}
}

// Handshake proposes a mechanism on a new connection. It returns those that the listener has, also with a refusal.
func Handshake(conn io.ReadWriter, mechanism string) (enabled []string, _ error) {
	var resp kmsg.SASLHandshakeResponse
	if err := exchange(conn, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism}, &resp); err != nil {
		return nil, err
	}
	return resp.SupportedMechanisms, kerr.ErrorForCode(resp.ErrorCode)
}

// Login authenticates a new connection, whose deadline the caller has set.
// It returns how long the session lasts, or zero if it doesn't end.
func Login(ctx context.Context, conn io.ReadWriter, mechanism sasl.Mechanism) (time.Duration, error) {
	if enabled, err := Handshake(conn, mechanism.Name()); errors.Is(err, kerr.UnsupportedSaslMechanism) {
		return 0, fmt.Errorf("the listener has only the mechanisms %q", enabled)
	} else if err != nil {
		return 0, err
	}
	session, token, err := mechanism.Authenticate(ctx, "")
	for err == nil {
		var resp kmsg.SASLAuthenticateResponse
		if err := exchange(conn, &kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: token}, &resp); err != nil {
			return 0, err
		}
		if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
			return 0, err
		}
		var done bool
		if done, token, err = session.Challenge(resp.SASLAuthBytes); done && err == nil {
			return time.Duration(resp.SessionLifetimeMillis) * time.Millisecond, nil
		}
	}
	return 0, err
}

// exchange reads no byte beyond the reply.
func exchange(conn io.ReadWriter, req kmsg.Request, resp kmsg.Response) error {
	if _, err := conn.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("klamm")).AppendRequest(nil, req, 0)); err != nil {
		return err
	}
	var size uint32
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return err
	}
	const correlationBytes = 4
	if size < correlationBytes || size > maxReplyBytes {
		return fmt.Errorf("the reply announces %d bytes: does the listener speak TLS, or no Kafka?", size)
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(conn, frame); err != nil {
		return err
	}
	resp.SetVersion(req.GetVersion())
	return resp.ReadFrom(frame[correlationBytes:])
}
