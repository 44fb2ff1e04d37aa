package batch

import "fmt"

// BuildOptions describe a new batch. The zero value is an uncompressed batch with no producer.
type BuildOptions struct {
	Codec Codec
	// Producer is nil unless the batch is from an idempotent producer.
	Producer *Producer
	// Transactional needs a Producer.
	Transactional bool
}

// A Producer is the idempotent producer of a batch.
type Producer struct {
	ID    int64
	Epoch int16
	// Sequence is that of the batch's first record.
	Sequence int32
}

// Build makes a batch of the records, numbered from 0 whatever their Offset. It
// panics on an unknown codec.
func Build(o BuildOptions, records ...Record) View {
	size := HeaderSize
	for i := range records {
		const framing = 24 // The varints of a typical record, with room to spare.
		size += framing + len(records[i].Key) + len(records[i].Value) + len(records[i].Headers)
	}
	v := make(View, HeaderSize, size)
	v.Stamp(0, none)
	v[atMagic] = magic
	if o.Transactional {
		v.setAttributes(transactionalBit)
	}
	p := Producer{ID: none, Epoch: none, Sequence: none}
	if o.Producer != nil {
		p = *o.Producer
	}
	v.put64(atProducerID, p.ID)
	be.PutUint16(v[atProducerEpoch:], uint16(p.Epoch))
	v.put32(atBaseSequence, p.Sequence)
	v.put32(atLastOffsetDelta, int32(len(records)-1))

	w := startWriting(v[:0], v)
	for i, r := range records {
		r.Offset = int64(i)
		w.add(&r)
	}
	return w.finish(o.Codec, 0)
}

// A Marker ends a transaction.
type Marker struct {
	Commit           bool
	CoordinatorEpoch int32
}

// The types of control record that end a transaction.
const (
	abortType  = 0
	commitType = 1
)

// BuildMarker makes the control batch that ends a producer's transaction.
func BuildMarker(producerID int64, producerEpoch int16, m Marker, timestamp int64) View {
	key := []byte{0, 0, 0, abortType} // Key and value start with a version of 0.
	if m.Commit {
		key[3] = commitType
	}
	value := be.AppendUint32([]byte{0, 0}, uint32(m.CoordinatorEpoch))
	v := Build(BuildOptions{Producer: &Producer{ID: producerID, Epoch: producerEpoch, Sequence: none}},
		Record{Timestamp: timestamp, Key: key, Value: value})
	v.setAttributes(transactionalBit | controlBit)
	return v.seal()
}

// Marker reads a control batch. It needs the whole batch, and fails on one that
// compaction has emptied.
func (v View) Marker() (Marker, error) {
	if v.Control() {
		for r, err := range v.Records() {
			if err != nil {
				return Marker{}, err
			}
			if len(r.Key) >= 4 && len(r.Value) >= 6 && be.Uint16(r.Key[2:]) <= commitType {
				return Marker{
					Commit:           be.Uint16(r.Key[2:]) == commitType,
					CoordinatorEpoch: int32(be.Uint32(r.Value[2:])),
				}, nil
			}
		}
	}
	return Marker{}, fmt.Errorf("%w: it holds no transaction marker", ErrInvalid)
}

// Filter makes a copy of the batch with the records that keep accepts, using
// buf's memory if that is enough. Keep may change a record's Value, and must not
// unpack another batch. The copy has the same offsets, producer, leader epoch
// and codec; with no records left, it is [View.Emptied].
//
// A horizon other than 0 becomes the copy's delete horizon.
func (v View) Filter(buf []byte, horizon int64, keep func(*Record) bool) (View, error) {
	w := startWriting(buf[:0], v)
	if horizon != 0 {
		w.v.setAttributes(v.attributes() | deleteHorizonBit)
		w.v.put64(atBaseTimestamp, horizon)
	}
	var edited Record // Declared once, since keep makes it escape.
	for r, err := range v.Records() {
		if err != nil {
			return nil, err
		}
		if edited = r; keep(&edited) {
			r.Value = edited.Value
			w.add(&r)
		}
	}
	switch size := len(w.v) - HeaderSize; {
	case w.count == 0:
		return v.Emptied(w.v), nil
	case size > MaxUnpacked && v.Codec() != None:
		return nil, fmt.Errorf("%w: it would unpack to %d bytes, and the limit is %d", ErrTooLarge, size, MaxUnpacked)
	}
	return w.finish(v.Codec(), 0), nil
}

// Emptied makes a copy of the header alone, using buf's memory if that is
// enough. It keeps a producer's sequence and the batch's last offset in the log
// after compaction has removed all the records.
func (v View) Emptied(buf []byte) View {
	e := View(append(buf[:0], v[:HeaderSize]...))
	e.setAttributes(v.attributes() &^ (codecBits | deleteHorizonBit))
	e.put64(atBaseTimestamp, none)
	e.put32(atCount, 0)
	return e.seal()
}

// Unpacked makes an uncompressed copy of the batch, using buf's memory if that
// is enough. It is for a reader that may wait between records, which must not
// keep one of the buffers that [View.Records] borrows.
func (v View) Unpacked(buf []byte) (View, error) {
	body, lent, err := unpack(v, MaxUnpacked)
	if err != nil {
		return nil, err
	}
	defer lent.release()
	plain := View(append(append(buf[:0], v[:HeaderSize]...), body...))
	plain.setAttributes(v.attributes() &^ codecBits)
	return plain.seal(), nil
}

// A writer adds records to a copy of a header.
type writer struct {
	v      View
	count  int32
	latest int64
}

func startWriting(dst []byte, header View) writer {
	return writer{v: append(dst, header[:HeaderSize]...), latest: none}
}

func (w *writer) add(r *Record) {
	if _, fixed := w.v.DeleteHorizon(); w.count == 0 && !fixed {
		w.v.put64(atBaseTimestamp, r.Timestamp)
	}
	w.v = encode(w.v, r, w.v.BaseOffset(), w.v.BaseTimestamp())
	w.count++
	w.latest = max(w.latest, r.Timestamp)
}

func (w *writer) finish(codec Codec, level int) View {
	v := w.v
	if codec != None {
		plain := len(v)
		v = pack(v, v[HeaderSize:], codec, level)
		v = append(v[:HeaderSize], v[plain:]...)
	}
	v.setAttributes(v.attributes()&^codecBits | uint16(codec))
	v.put64(atMaxTimestamp, w.latest)
	v.put32(atCount, w.count)
	return v.seal()
}
