package meter

import (
	"cmp"
	"slices"
)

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

// A segment is bytes that memory starts with.
type segment struct {
	address int64
	content []byte
}

func (s segment) end() int64 { return s.address + int64(len(s.content)) }

// joinData writes the data section with the segments that nearly touch made one, or reports that it can't.
// Go's linker makes a segment of every run of bytes that are not zero, and their tens of thousands would be
// most of the time that an instance takes to start.
func (m *module) joinData(r reader) bool {
	// A gap must be known to hold zeros, and no instruction may name a segment, as one can once they are counted.
	if m.importsMemory || m.numbers[dataCountSection] != nil {
		return false
	}
	r.err = new(error)
	segments := make([]segment, r.count(maxSegments, "data segments"))
	for i := range segments {
		plain := r.u32() == 0 && r.byte() == opI32Const
		if segments[i].address = r.signed(32); !plain || r.byte() != opEnd {
			return false
		}
		segments[i].content = slices.Clip(r.part().rest)
	}
	if r.finish(); !r.ok() {
		return false
	}

	slices.SortFunc(segments, func(a, b segment) int { return cmp.Compare(a.address, b.address) })
	var joined []segment
	for _, s := range segments {
		switch last := len(joined) - 1; {
		case last < 0 || s.address > joined[last].end()+maxGap:
			joined = append(joined, s)
		case s.address < joined[last].end():
			return false // Their order matters.
		default:
			zeros := make([]byte, s.address-joined[last].end())
			joined[last].content = append(append(joined[last].content, zeros...), s.content...)
		}
	}
	for _, s := range joined {
		w := m.lists[dataSection].add()
		w.u32(0)
		w.constant(int32(s.address))
		w.bytes(opEnd)
		w.part(s.content)
	}
	return true
}

func (m *module) readData(r *reader, w *writer) {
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
