package sdk

import "context"

// A ProduceCheck decides whether records may be written to a topic that lists it in produce.checks.
type ProduceCheck struct {
	// Needs are the parts of a record that the check reads. The others are left empty.
	Needs Fields
	// Check is asked on the partition's leader, while the producer waits. It returns nil to accept.
	// One rejected record refuses its whole batch, and so does an error, a panic or the context's
	// deadline. A large batch comes in several calls.
	Check func(ctx context.Context, write Write) (*Rejection, error)
}

// A Write is records that a producer has sent. It is valid only during the call, and must not be changed.
type Write struct {
	Now int64 `json:"now"`
	// Topic has the check's settings, and no Config.
	Topic     Topic `json:"topic"`
	Partition int32 `json:"partition"`
	// Principal is who writes, such as "User:ana".
	Principal string `json:"principal"`
	// Records have no place in the log yet, so their offsets count from 0 in their batch.
	Records []Record `json:"records"`
}

// A Rejection names a record that may not be written.
type Rejection struct {
	// Record is an index into [Write.Records].
	Record int `json:"record"`
	// Message tells the producer what is wrong.
	Message string `json:"message"`
}
