package batch

import (
	"fmt"
	"math"
	"slices"
	"time"
)

// Rules are a topic's demands on produced batches. The zero value accepts every
// well-formed batch as it is.
type Rules struct {
	// MaxBytes bounds a batch as it arrives and as it is stored. 0 is no bound.
	MaxBytes int
	// MaxUnpackedBytes bounds a compressed batch's records once unpacked. 0, and
	// anything above MaxUnpacked, is MaxUnpacked.
	MaxUnpackedBytes int
	// RequireKeys refuses a record with a null key, as a compacted topic does.
	RequireKeys bool
	// LogAppendTime puts the broker's time in place of the producer's.
	LogAppendTime bool
	// MaxBehind and MaxAhead bound a producer's timestamps, in whole milliseconds
	// from now. 0 and the largest Duration are no bound; 1ns allows only now itself.
	MaxBehind, MaxAhead time.Duration
	// Recompress stores every batch in Codec, whatever the producer used.
	Recompress bool
	Codec      Codec
	// The levels are those of Kafka's configs. 0 is the codec's default.
	GzipLevel, LZ4Level, ZstdLevel int
}

// Admit checks the records that a client sent for one partition, and returns
// the batch to stamp and append. That is records itself, with the header
// corrected where need be. It is a new batch only when the rules ask for another
// codec, or the producer numbered its records wrongly.
func Admit(records []byte, rules *Rules, now time.Time) (View, error) {
	return rules.admit(records, now, false)
}

// AdmitOwn is [Admit] for a batch that the broker has built. That may be in a
// producer's name without a sequence number. It may also be a marker, which no
// rule refuses or changes, since its transaction would stay open for good.
func AdmitOwn(records []byte, rules *Rules, now time.Time) (View, error) {
	if v, err := soleBatch(records); err == nil && v.Verify() == nil && v.Control() {
		_, err := v.Marker()
		return v, err
	}
	return rules.admit(records, now, true)
}

func (rules *Rules) admit(records []byte, now time.Time, own bool) (View, error) {
	v, err := soleBatch(records)
	if err != nil {
		return nil, err
	}
	if err := rules.checkSize(len(v)); err != nil {
		return nil, err
	}
	if err := v.Verify(); err != nil {
		return nil, err
	}
	if err := v.checkHeader(own); err != nil {
		return nil, err
	}
	limit := MaxUnpacked
	if rules.MaxUnpackedBytes > 0 {
		limit = min(limit, rules.MaxUnpackedBytes)
	}
	body, lent, err := unpack(v, limit)
	if err != nil {
		return nil, err
	}
	defer lent.release()
	latest, inOrder, err := rules.checkRecords(v, body, now.UnixMilli())
	if err != nil {
		return nil, err
	}

	// Only the broker may set a delete horizon or the timestamp type.
	attributes := v.attributes() &^ (deleteHorizonBit | logAppendTimeBit)
	if rules.LogAppendTime {
		attributes, latest = attributes|logAppendTimeBit, now.UnixMilli()
	}
	if rules.Recompress && rules.Codec != v.Codec() || !inOrder {
		if v, err = rules.reencode(v, body); err != nil {
			return nil, err
		}
		attributes = attributes&^codecBits | uint16(v.Codec())
	}
	if attributes != v.attributes() || latest != v.MaxTimestamp() {
		v.setAttributes(attributes)
		v.put64(atMaxTimestamp, latest)
		v.seal()
	}
	return v, nil
}

// soleBatch finds the one batch in b. Like Kafka, it ignores a trailing fragment.
func soleBatch(b []byte) (View, error) {
	v, err := anyFormat(b)
	if err != nil {
		return nil, err
	}
	if v == nil {
		return nil, fmt.Errorf("%w: a produce request must have one whole record batch for each partition", ErrInvalid)
	}
	if v.Magic() != magic {
		return nil, fmt.Errorf("%w: a produce request may only have record batches with magic version 2, not %d", ErrInvalid, v.Magic())
	}
	second, err := anyFormat(b[len(v):])
	if second != nil {
		err = fmt.Errorf("%w: a produce request may have only one record batch for each partition", ErrInvalid)
	}
	return v, err
}

// anyFormat returns the first batch of b, of any magic that Kafka has had, or
// nil if b ends before it does.
func anyFormat(b []byte) (View, error) {
	const smallest = 14 // The length of an empty message of magic 0.
	v := View(b)
	switch {
	case len(b) < atLeaderEpoch:
		return nil, nil
	case v.int32(atLength) < smallest:
		return nil, fmt.Errorf("%w: Record size %d is less than the minimum record overhead (%d)", ErrCorrupt, v.int32(atLength), smallest)
	case len(b) > atMagic && (v.Magic() < 0 || v.Magic() > magic):
		return nil, fmt.Errorf("%w: Invalid magic found in record: %d", ErrCorrupt, v.Magic())
	case len(b) < v.Size():
		return nil, nil
	}
	return v[:v.Size():v.Size()], nil
}

func (v View) checkHeader(own bool) error {
	switch {
	case v.BaseOffset() != 0:
		return fmt.Errorf("%w: its base offset should be 0, but it is %d", ErrInvalid, v.BaseOffset())
	case v.Count() <= 0:
		return fmt.Errorf("%w: it states %d records, and needs at least one", ErrInvalid, v.Count())
	case v.LastOffset() != int64(v.Count())-1:
		return fmt.Errorf("%w: its offsets [0, %d] do not match its %d records", ErrInvalid, v.LastOffset(), v.Count())
	case v.Control():
		return fmt.Errorf("%w: clients are not allowed to write control records", ErrInvalid)
	case v.ProducerID() >= 0 && v.BaseSequence() < 0 && !own:
		return fmt.Errorf("%w: producer %d gave the sequence number %d", ErrInvalid, v.ProducerID(), v.BaseSequence())
	case v.ProducerID() < 0 && v.Transactional():
		return fmt.Errorf("%w: it is transactional but has no producer id", ErrInvalid)
	}
	return nil
}

func (rules *Rules) checkSize(size int) error {
	if rules.MaxBytes > 0 && size > rules.MaxBytes {
		return fmt.Errorf("%w: it has %d bytes, and the topic's max.message.bytes is %d", ErrTooLarge, size, rules.MaxBytes)
	}
	return nil
}

// window returns the timestamps that a producer may give.
func (rules *Rules) window(now int64) (from, to int64) {
	from, to = math.MinInt64, math.MaxInt64
	if rules.LogAppendTime {
		return from, to
	}
	if rules.MaxBehind > 0 && rules.MaxBehind < math.MaxInt64 {
		from = now - rules.MaxBehind.Milliseconds()
	}
	if rules.MaxAhead > 0 && rules.MaxAhead < math.MaxInt64 {
		to = now + rules.MaxAhead.Milliseconds()
	}
	return from, to
}

// checkRecords returns the largest timestamp, and whether the offsets count up from 0.
func (rules *Rules) checkRecords(v View, body []byte, now int64) (latest int64, inOrder bool, err error) {
	var (
		r        Record
		rejected *RejectedError
		from, to = rules.window(now)
		forged   = rules.LogAppendTime && v.LogAppendTime()
	)
	latest, inOrder = none, true
	for i := range v.Count() {
		if body = v.decode(body, &r); body == nil || r.Headers != nil && !r.Headers.walk(nil) {
			return 0, false, v.malformed(i)
		}
		switch {
		case r.Key == nil && rules.RequireKeys:
			rejected = rejected.with(i, ErrInvalid, func() string { return "Compacted topic cannot accept message without key" })
		case (r.Timestamp < from || r.Timestamp > to) && r.Timestamp != none:
			rejected = rejected.with(i, ErrTimestamp, func() string {
				return fmt.Sprintf("Timestamp %d of message with offset %d is out of range. The timestamp should be within [%d, %d]", r.Timestamp, i, from, to)
			})
		case forged:
			rejected = rejected.with(i, ErrTimestamp, func() string { return "Producer should not set timestamp type to LogAppendTime." })
		}
		latest = max(latest, r.Timestamp)
		inOrder = inOrder && r.Offset == int64(i)
	}
	switch {
	case len(body) > 0:
		return 0, false, v.overlong()
	case rejected != nil:
		return 0, false, rejected
	}
	return latest, inOrder, nil
}

// with adds a record to e, which may be nil. A message is made only if it is kept.
func (e *RejectedError) with(index int, kind error, message func() string) *RejectedError {
	if e == nil {
		e = &RejectedError{Err: kind}
	}
	if kind == ErrTimestamp { //nolint:errorlint // It is the sentinel itself.
		e.Err = kind
	}
	if len(e.Records) < maxRejected {
		e.Records = append(e.Records, Rejected{Index: index, Message: message()})
	}
	return e
}

// reencode copies a checked batch into the codec that the rules ask for, and numbers its records from 0.
func (rules *Rules) reencode(v View, body []byte) (View, error) {
	codec := v.Codec()
	if rules.Recompress {
		codec = rules.Codec
	}
	if codec < None || codec > Zstd {
		return nil, fmt.Errorf("%w: %s", ErrUnsupportedCodec, codec)
	}
	if codec == None {
		if err := rules.checkSize(HeaderSize + len(body)); err != nil {
			return nil, err
		}
	}
	w := startWriting(make([]byte, 0, HeaderSize+len(body)+len(v)), v)
	var r Record
	for i := range v.Count() {
		body = v.decode(body, &r)
		r.Offset = int64(i)
		w.add(&r)
	}
	if size := len(w.v) - HeaderSize; size > MaxUnpacked && codec != None {
		return nil, fmt.Errorf("%w: it would unpack to %d bytes, and the limit is %d", ErrTooLarge, size, MaxUnpacked)
	}
	v = w.finish(codec, [...]int{Gzip: rules.GzipLevel, LZ4: rules.LZ4Level, Zstd: rules.ZstdLevel}[codec])
	if err := rules.checkSize(len(v)); err != nil {
		return nil, err
	}
	if codec != None {
		v = slices.Clone(v) // Lets go of the unpacked copy while the batch waits for its append.
	}
	return v, nil
}
