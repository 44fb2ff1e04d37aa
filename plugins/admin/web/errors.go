package web

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/internal/httpcall"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// Errorf returns an error whose [Status] is the one given. The format may wrap with %w.
func Errorf(status int, format string, args ...any) error {
	return &httpcall.Error{Status: status, Err: fmt.Errorf(format, args...)}
}

// Status returns the HTTP status of an error: that of [Errorf], or else the nearest to its [api.Code].
func Status(err error) int {
	if stated, ok := errors.AsType[*httpcall.Error](err); ok {
		return stated.Status
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return http.StatusRequestEntityTooLarge
	}
	switch code := kerr.TypedErrorForCode(api.Code(err)); code {
	case nil:
		return http.StatusOK
	case kerr.UnknownServerError, kerr.CorruptMessage:
		return http.StatusInternalServerError
	case kerr.ClusterAuthorizationFailed, kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.TransactionalIDAuthorizationFailed:
		return http.StatusForbidden
	case kerr.UnknownTopicOrPartition, kerr.UnknownTopicID, kerr.GroupIDNotFound:
		return http.StatusNotFound
	case kerr.TopicAlreadyExists, kerr.ReassignmentInProgress, kerr.NonEmptyGroup:
		return http.StatusConflict
	case kerr.BrokerNotAvailable:
		return http.StatusServiceUnavailable
	default:
		if code.Retriable {
			return http.StatusServiceUnavailable
		}
		return http.StatusBadRequest
	}
}

// WriteError writes an error as the whole answer: {"error": "its text"}, with its [Status].
func WriteError(w http.ResponseWriter, err error) {
	text := err.Error()
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		text = fmt.Sprintf("the body is larger than the %d bytes that this route takes", tooLarge.Limit)
	}
	_ = WriteJSON(w, Status(err), httpcall.Failure{Error: text}) // A string can be encoded.
}
