package batch

import (
	"errors"
	"fmt"
)

// Every error of this package wraps one of these, which stand for Kafka's codes.
var (
	// ErrCorrupt is CORRUPT_MESSAGE: the framing or the CRC is wrong.
	ErrCorrupt = errors.New("corrupt record batch")
	// ErrInvalid is INVALID_RECORD: the batch arrived whole, but breaks a rule.
	ErrInvalid = errors.New("invalid record batch")
	// ErrTooLarge is MESSAGE_TOO_LARGE, packed or unpacked.
	ErrTooLarge = errors.New("record batch is too large")
	// ErrTimestamp is INVALID_TIMESTAMP.
	ErrTimestamp = errors.New("invalid timestamp")
	// ErrUnsupportedCodec is UNSUPPORTED_COMPRESSION_TYPE.
	ErrUnsupportedCodec = errors.New("unsupported compression type")
)

// ErrTruncated is the kind of [ErrCorrupt] where the bytes end before the batch does.
var ErrTruncated = fmt.Errorf("%w: it is cut short", ErrCorrupt)

// maxRejected bounds the records that a RejectedError names.
const maxRejected = 100

// Rejected names one record that broke a rule.
type Rejected struct {
	Index   int // The record's place in its batch, from 0.
	Message string
}

// A RejectedError refuses a batch because of some of its records.
type RejectedError struct {
	// Records are the first hundred at most, in order.
	Records []Rejected
	// Err is ErrTimestamp if any record's timestamp was refused, and else ErrInvalid.
	Err error
}

// Error is the message that Kafka gives for the partition.
func (e *RejectedError) Error() string {
	if errors.Is(e.Err, ErrTimestamp) {
		return "One or more records have been rejected due to invalid timestamp"
	}
	message := "One or more records have been rejected"
	if len(e.Records) > 0 {
		message += fmt.Sprintf(", the first at index %d: %s", e.Records[0].Index, e.Records[0].Message)
	}
	return message
}

func (e *RejectedError) Unwrap() error { return e.Err }
