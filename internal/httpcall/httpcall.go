// Package httpcall makes requests to the admin API and reads its answers, where no HTTP connection carries them.
package httpcall

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
)

// MaxAnswerBytes bounds an answer that is held in memory.
const MaxAnswerBytes = 64 << 20

// Failure is the body of an answer that is no success.
type Failure struct {
	Error string `json:"error"`
}

// An Error has an HTTP status.
type Error struct {
	Status int
	Err    error
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// NewRequest returns a request whose body is in: nothing for nil, a []byte as it is, and otherwise its JSON.
func NewRequest(ctx context.Context, method, path string, in any) (*http.Request, error) {
	body, raw := in.([]byte)
	contentType := "application/octet-stream"
	if !raw && in != nil {
		var err error
		if body, err = json.Marshal(in); err != nil {
			return nil, err
		}
		contentType = "application/json"
	}
	r, err := http.NewRequestWithContext(ctx, method, "http://localhost"+path, bytes.NewReader(body))
	if err == nil && in != nil {
		r.Header.Set("Content-Type", contentType)
	}
	return r, err
}

// Decode closes an answer, and returns an [*Error] unless it is a success. out is nil, a *[]byte, or what the JSON is read into.
func Decode(resp *http.Response, out any) error {
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return fmt.Errorf("read the answer: %w", err)
	}
	if resp.StatusCode >= http.StatusMultipleChoices {
		var failure Failure
		_ = json.Unmarshal(body, &failure) // Without a text, the status has to do.
		return &Error{resp.StatusCode, errors.New(cmp.Or(failure.Error, http.StatusText(resp.StatusCode)))}
	}
	switch out := out.(type) {
	case nil:
	case *[]byte:
		*out = body
	default:
		if err := json.Unmarshal(body, out); err != nil {
			return fmt.Errorf("decode the answer: %w", err)
		}
	}
	return nil
}

var errTooLarge = fmt.Errorf("the answer is larger than %d MiB: ask for less, or use the HTTP listener", MaxAnswerBytes>>20)

// A Recorder is an [http.ResponseWriter] that keeps the answer.
type Recorder struct {
	header   http.Header
	status   int
	body     []byte
	tooLarge bool
}

// NewRecorder returns an empty recorder.
func NewRecorder() *Recorder { return &Recorder{header: http.Header{}} }

func (r *Recorder) Header() http.Header    { return r.header }
func (r *Recorder) WriteHeader(status int) { r.status = cmp.Or(r.status, status) }

func (r *Recorder) Write(p []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	if r.tooLarge = r.tooLarge || len(r.body)+len(p) > MaxAnswerBytes; r.tooLarge {
		return 0, errTooLarge
	}
	r.body = append(r.body, p...)
	return len(p), nil
}

// Response returns what was written.
func (r *Recorder) Response() *http.Response {
	status, body := cmp.Or(r.status, http.StatusOK), r.body
	if r.tooLarge {
		status = http.StatusInternalServerError
		body, _ = json.Marshal(Failure{errTooLarge.Error()}) // A string can be encoded.
	}
	return &http.Response{
		StatusCode: status, ProtoMajor: 1, ProtoMinor: 1, Header: r.header,
		ContentLength: int64(len(body)), Body: io.NopCloser(bytes.NewReader(body)),
	}
}
