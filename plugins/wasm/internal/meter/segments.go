package meter

// The flags of a segment.
const (
	notActive       = 1 << iota // It is not copied at the start.
	explicitTarget              // If active, it names its table or memory.
	withExpressions             // Its elements are expressions, and not functions' indexes.
)

func (m *module) readElements(r *reader, w *writer) {
	flags := r.index(2*withExpressions, "kind of element segment")
	w.u32(flags)
	if flags&notActive == 0 {
		if flags&explicitTarget != 0 {
			w.u32(r.u32())
		}
		m.readConstant(r, w)
	}
	switch {
	case flags&(notActive|explicitTarget) == 0:
	case flags&withExpressions != 0:
		w.bytes(r.referenceType())
	default:
		w.u32(r.index(1, "kind of element"))
	}
	n := r.count(maxTableEntries-m.elements, "elements")
	m.elements += n
	w.u32(uint32(n))
	for range n {
		if flags&withExpressions != 0 {
			m.readConstant(r, w)
		} else {
			w.u32(m.readFunctionIndex(r))
		}
	}
}

// maxGap is the most zeros that are put between two data segments to make one of them.
const maxGap = 64

// readData joins segments that nearly touch. Go's linker makes one for every run of bytes that are not
// zero, and their tens of thousands would be most of the time that an instance takes to start.
func (m *module) readData(r *reader) {
	out := &m.lists[dataSection]
	var joined writer
	var start int64
	flush := func() {
		if joined != nil {
			w := out.add()
			w.u32(0)
			w.constant(int32(start))
			w.bytes(opEnd)
			w.part(joined)
		}
		joined = nil
	}

	// A gap must be known to hold zeros, and no instruction may name a segment, as it can only once they are counted.
	joinable := !m.importsMemory && m.numbers[dataCountSection] == nil
	for n := r.count(maxSegments, "data segments"); n > 0 && r.ok(); n-- {
		ahead := *r
		ahead.err = new(error)
		plain := ahead.u32() == 0 && ahead.byte() == opI32Const
		address := ahead.signed(32)
		gap := address - start - int64(len(joined))
		if joinable = joinable && plain && ahead.byte() == opEnd && ahead.ok() && gap >= 0; !joinable {
			flush()
			m.copyData(r, out.add())
			continue
		}
		if joined == nil || gap > maxGap {
			flush()
			joined, start, gap = writer{}, address, 0
		}
		r.rest = ahead.rest
		joined = append(append(joined, make([]byte, gap)...), r.part().rest...)
	}
	flush()
}

func (m *module) copyData(r *reader, w *writer) {
	flags := r.index(explicitTarget+1, "kind of data segment")
	w.u32(flags)
	if flags == explicitTarget {
		w.u32(r.index(1, "memory"))
	}
	if flags != notActive {
		m.readConstant(r, w)
	}
	w.part(r.part().rest)
}

// readConstant copies a constant expression, which in WebAssembly 2.0 is one instruction.
func (m *module) readConstant(r *reader, w *writer) {
	switch op := r.byte(); op {
	case opI32Const, opI64Const, opF32Const, opF64Const, opRefNull, opGlobalGet:
		m.copyPlain(op, r, w)
	case opRefFunc:
		w.op(op, m.readFunctionIndex(r))
	case opVector:
		if r.u32() != vectorConst {
			r.fail("a vector instruction is not a constant")
		}
		w.op(op, vectorConst)
		w.bytes(r.take(vectorBytes)...)
	default:
		r.fail("instruction %#x is not a constant of WebAssembly 2.0", op)
	}
	if r.byte() != opEnd {
		r.fail("a constant of several instructions is not in WebAssembly 2.0")
	}
	w.bytes(opEnd)
}
