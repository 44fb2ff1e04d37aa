package meter

// A function rewrites the bodies of a module's functions, one after the other. A body becomes:
//
//	fuel -= cost; stack -= frame; if fuel < 0 || stack < 0 { refuel() }
//	block { the body, which leaves this block where it would have left the function }
//	stack += frame
//
// and each loop in it begins with:
//
//	fuel -= cost; if fuel < 0 { refuel() }
type function struct {
	*module
	r      *reader
	w      writer
	locals int
	blocks []block // Those that are open, the outermost first.
	tolls  []toll  // The function's, and those of the loops that are open.
	recent [2]instruction
	// resultTypes has the types that were added for blocks with several results, by those.
	resultTypes map[string]uint32
}

type block struct {
	start    int // Where in the file its content begins.
	paysToll bool
	dispatch *dispatch // Of a loop that begins with one.
}

// A toll is the payment for the instructions of a function or a loop, but for those of the loops inside.
// Only a loop leads backwards, so each of them runs at most once for each payment.
type toll struct {
	costAt int // Where in the output the cost belongs.
	cost   int
}

// An instruction is as much of one as the rewriter looks back at.
type instruction struct {
	op      byte
	operand uint32 // Of i32.const and the instructions on locals.
}

func (f *function) rewrite(section *reader, out *writer) {
	t := f.functions[f.importedFunctions+int(f.lists[codeSection].count)-1]
	f.r, f.w, f.blocks, f.tolls = section.part(), f.w[:0], f.blocks[:0], f.tolls[:0]
	f.recent = [2]instruction{}
	f.copyLocals(len(f.types[t].params))

	// wazero gives every value that it spills a slot of its own, so a frame grows with the code.
	frame := int32(min(64+8*f.locals+len(f.r.rest)/8, stackBytes))
	f.adjustStack(-frame)
	f.openToll()
	f.tolls[0].cost += f.locals // They are set to zero.
	f.w.op(opGlobalGet, f.stack())
	f.w.bytes(opI32Or)
	f.refuelIfNegative(&f.w)
	f.openBody(f.types[t].results)
	for len(f.blocks) > 0 && f.r.ok() {
		f.rewriteInstruction()
	}
	f.r.finish()
	f.adjustStack(frame)
	f.w.bytes(opEnd)
	out.part(f.w)
}

func (f *function) copyLocals(params int) {
	f.locals = params
	groups := f.r.count(maxLocals, "locals")
	f.w.u32(uint32(groups))
	for range groups {
		n := min(f.r.u32(), maxLocals+1)
		f.w.u32(n)
		f.w.bytes(f.r.valueType())
		f.locals += int(n)
	}
	if f.allLocals += f.locals; f.locals > maxLocals || f.allLocals > maxAllLocals {
		f.r.fail("it has too many locals")
	}
}

func (f *function) adjustStack(by int32) {
	f.w.op(opGlobalGet, f.stack())
	f.w.constant(by)
	f.w.bytes(opI32Add)
	f.w.op(opGlobalSet, f.stack())
}

// openBody opens the block that takes the place of the function's own label.
func (f *function) openBody(results []byte) {
	f.blocks = append(f.blocks, block{paysToll: true})
	f.w.bytes(opBlock)
	switch len(results) {
	case 0:
		f.w.bytes(typeNone)
	case 1:
		f.w.bytes(results[0])
	default:
		t, added := f.resultTypes[string(results)]
		if !added {
			t = f.addType(signature{results: results})
			f.resultTypes[string(results)] = t
		}
		f.w.signed(int64(t))
	}
}

// openToll writes a payment, which leaves the remaining fuel on the operand stack.
func (f *function) openToll() {
	f.w.op(opGlobalGet, f.fuel())
	f.w.bytes(opI32Const)
	f.tolls = append(f.tolls, toll{costAt: len(f.w)})
	f.w.bytes(0, 0, 0, opI32Sub)
	f.w.op(opGlobalSet, f.fuel())
	f.w.op(opGlobalGet, f.fuel())
}

// closeToll fills in the cost, padded to the three bytes that hold any up to a full tank.
func (f *function) closeToll() {
	t := f.tolls[len(f.tolls)-1]
	f.tolls = f.tolls[:len(f.tolls)-1]
	cost := min(t.cost, fullTank)
	copy(f.w[t.costAt:], []byte{byte(cost) | 0x80, byte(cost>>7) | 0x80, byte(cost >> 14)})
}

func (f *function) charge(cost int) { f.tolls[len(f.tolls)-1].cost += cost }

func (f *function) rewriteInstruction() {
	r, w := f.r, &f.w
	this := instruction{op: r.byte()}
	f.charge(1)
	switch op := this.op; op {
	case opBlock, opLoop, opIf:
		f.open(op)
	case opEnd:
		f.close()
	case opBr:
		w.op(op, f.shortcut(f.readLabel()))
	case opBrIf:
		w.op(op, f.readLabel())
	case opBrTable:
		f.copyBranchTable()
	case opReturn:
		w.op(opBr, uint32(len(f.blocks)-1))
	case opCall:
		w.op(op, f.readFunctionIndex(r))
	case opCallIndirect:
		w.op(op, r.index(len(f.types), "type"))
		w.u32(r.u32())
	case opLocalGet, opLocalSet, opLocalTee:
		this.operand = r.index(f.locals, "local")
		w.op(op, this.operand)
	case opI32Const:
		n := int32(r.signed(32))
		this.operand = uint32(n)
		w.constant(n)
	case opMisc:
		f.rewriteMisc()
	case opRefFunc:
		r.fail("ref.func is not supported inside a function") // wazero allocates for each, and never frees.
	default:
		f.copyPlain(op, r, w)
	}
	f.recent = [2]instruction{f.recent[1], this}
}

func (f *function) readLabel() uint32 { return f.r.index(len(f.blocks), "label") }

func (f *function) open(op byte) {
	f.w.bytes(op)
	plain := f.r.more() && f.r.rest[0] == typeNone
	if plain || f.r.more() && isValueType(f.r.rest[0]) {
		f.w.bytes(f.r.byte())
	} else if t := f.r.signed(33); 0 <= t && t < int64(len(f.types)) {
		f.w.signed(t)
	} else {
		f.r.fail("there is no block type %d", t)
	}
	f.blocks = append(f.blocks, block{start: f.r.position(), paysToll: op == opLoop})
	if op != opLoop {
		return
	}
	f.openToll()
	f.charge(1)
	f.refuelIfNegative(&f.w)
	if plain {
		f.blocks[len(f.blocks)-1].dispatch = peekDispatch(*f.r)
	}
}

func (f *function) close() {
	f.w.bytes(opEnd)
	if f.blocks[len(f.blocks)-1].paysToll {
		f.closeToll()
	}
	f.blocks = f.blocks[:len(f.blocks)-1]
}

func (f *function) copyBranchTable() {
	n := f.r.count(len(f.r.rest), "labels")
	f.w.op(opBrTable, uint32(n))
	for range n + 1 {
		f.w.u32(f.readLabel())
	}
}

// shortBulk is the longest constant length that is paid for with the toll. Go clears and copies its structs so.
const shortBulk = 4096

// rewriteMisc rewrites an instruction of the group that has the bulk ones, whose last operand is their length.
func (f *function) rewriteMisc() {
	op := f.r.u32()
	if int64(op) >= int64(len(miscOps)) {
		f.r.fail("instruction %#x %d is not in WebAssembly 2.0", opMisc, op)
		return
	}
	switch length := f.recent[1]; {
	case !miscOps[op].bulk:
	case length.op == opI32Const && length.operand <= shortBulk:
		f.charge(int(length.operand / bulkPerFuel))
	default:
		f.w.op(opCall, f.payForBulk())
	}
	f.w.op(opMisc, op)
	for range miscOps[op].indexes {
		f.w.u32(f.r.u32())
	}
	for range miscOps[op].memories {
		f.w.u32(f.r.index(1, "memory"))
	}
}
