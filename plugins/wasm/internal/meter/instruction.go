package meter

// The opcodes that the rewriter tells apart or writes.
const (
	opUnreachable  = 0x00
	opNop          = 0x01
	opBlock        = 0x02
	opLoop         = 0x03
	opIf           = 0x04
	opElse         = 0x05
	opEnd          = 0x0b
	opBr           = 0x0c
	opBrIf         = 0x0d
	opBrTable      = 0x0e
	opReturn       = 0x0f
	opCall         = 0x10
	opCallIndirect = 0x11
	opDrop         = 0x1a
	opSelect       = 0x1b
	opTypedSelect  = 0x1c
	opLocalGet     = 0x20
	opLocalSet     = 0x21
	opLocalTee     = 0x22
	opGlobalGet    = 0x23
	opGlobalSet    = 0x24
	opTableGet     = 0x25
	opTableSet     = 0x26
	opFirstAccess  = 0x28 // i32.load
	opLastAccess   = 0x3e // i64.store32
	opMemorySize   = 0x3f
	opMemoryGrow   = 0x40
	opI32Const     = 0x41
	opI64Const     = 0x42
	opF32Const     = 0x43
	opF64Const     = 0x44
	opFirstNumeric = 0x45 // i32.eqz
	opI32LtS       = 0x48
	opI32Add       = 0x6a
	opI32Sub       = 0x6b
	opI32Or        = 0x72
	opI32ShrU      = 0x76
	opLastNumeric  = 0xc4 // i64.extend32_s
	opRefNull      = 0xd0
	opRefIsNull    = 0xd1
	opRefFunc      = 0xd2
	opMisc         = 0xfc
	opVector       = 0xfd
)

// miscOps describes the instructions that follow opMisc. The first eight are saturating conversions.
var miscOps = [...]struct {
	indexes, memories int // Its immediates.
	bulk              bool
}{
	8:  {indexes: 1, memories: 1, bulk: true}, // memory.init
	9:  {indexes: 1},                          // data.drop
	10: {memories: 2, bulk: true},             // memory.copy
	11: {memories: 1, bulk: true},             // memory.fill
	12: {indexes: 2, bulk: true},              // table.init
	13: {indexes: 1},                          // elem.drop
	14: {indexes: 2, bulk: true},              // table.copy
	15: {indexes: 1, bulk: true},              // table.grow
	16: {indexes: 1},                          // table.size
	17: {indexes: 1, bulk: true},              // table.fill
}

// copyPlain copies an instruction that needs no change, and refuses one that it doesn't know.
func (m *module) copyPlain(op byte, r *reader, w *writer) {
	w.bytes(op)
	switch op {
	case opUnreachable, opNop, opElse, opDrop, opSelect, opRefIsNull:
	case opTypedSelect:
		if r.u32() != 1 {
			r.fail("a select has other than one type")
		}
		w.bytes(1, r.valueType())
	case opGlobalGet, opGlobalSet:
		w.u32(r.index(m.globals, "global"))
	case opTableGet, opTableSet:
		w.u32(r.u32())
	case opMemorySize, opMemoryGrow:
		w.u32(r.index(1, "memory"))
	case opI32Const:
		w.signed(r.signed(32))
	case opI64Const:
		w.signed(r.signed(64))
	case opF32Const:
		w.bytes(r.take(4)...)
	case opF64Const:
		w.bytes(r.take(8)...)
	case opRefNull:
		w.bytes(r.referenceType())
	case opVector:
		copyVector(r, w)
	default:
		if opFirstAccess <= op && op <= opLastAccess {
			copyAddress(r, w)
		} else if op < opFirstNumeric || op > opLastNumeric {
			r.fail("instruction %#x is not in WebAssembly 2.0", op)
		}
	}
}

// copyAddress copies the alignment and the offset of a load or a store.
func copyAddress(r *reader, w *writer) {
	const alignments = 5 // 1 to 16 bytes.
	w.u32(r.index(alignments, "alignment"))
	w.u32(r.u32())
}

const (
	vectorBytes = 16

	vectorConst           = 12
	vectorShuffle         = 13
	vectorFirstLane       = 21 // i8x16.extract_lane_s
	vectorLastLane        = 34 // f64x2.replace_lane
	vectorFirstLaneAccess = 84 // v128.load8_lane
	vectorLastLaneAccess  = 91 // v128.store64_lane
	vectorLoad32Zero      = 92
	vectorLoad64Zero      = 93
	vectorLast            = 255
)

func copyVector(r *reader, w *writer) {
	op := r.u32()
	w.u32(op)
	switch {
	case op < vectorConst, op == vectorLoad32Zero, op == vectorLoad64Zero:
		copyAddress(r, w)
	case op == vectorConst, op == vectorShuffle:
		w.bytes(r.take(vectorBytes)...)
	case vectorFirstLane <= op && op <= vectorLastLane:
		w.bytes(r.byte())
	case vectorFirstLaneAccess <= op && op <= vectorLastLaneAccess:
		copyAddress(r, w)
		w.bytes(r.byte())
	case op > vectorLast:
		r.fail("instruction %#x %d is not in WebAssembly 2.0", opVector, op)
	}
}
