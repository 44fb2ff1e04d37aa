package meter

import "math/bits"

// The output's functions are, in order: the original imports, the host's pause, the original
// functions, the two helpers, and a stand-in for each original import.

func (m *module) pauseImport() uint32 { return uint32(m.importedFunctions) }
func (m *module) refuel() uint32      { return uint32(len(m.functions)) + 1 }
func (m *module) payForBulk() uint32  { return m.refuel() + 1 }

// moved returns what the output calls in place of the original's function i.
func (m *module) moved(i uint32) uint32 {
	if int(i) < m.importedFunctions {
		return m.payForBulk() + 1 + i
	}
	return i + 1
}

func (m *module) readFunctionIndex(r *reader) uint32 {
	return m.moved(r.index(len(m.functions), "function"))
}

// The two counters follow the original globals.

func (m *module) fuel() uint32  { return uint32(m.globals) }
func (m *module) stack() uint32 { return uint32(m.globals) + 1 }

// bulkPerFuel is how many bytes or table entries a bulk instruction moves for one unit of fuel.
const bulkPerFuel = 4

func (m *module) addMeter() {
	const mutable = 1
	for _, initial := range []int32{fullTank, stackBytes} {
		w := m.lists[globalSection].add()
		w.bytes(typeI32, mutable)
		w.constant(initial)
		w.bytes(opEnd)
	}

	w := m.lists[importSection].add()
	w.part([]byte(hostModule))
	w.part([]byte(hostPause))
	w.op(functionKind, m.addType(signature{params: []byte{typeI32}}))

	m.addFunction(m.addType(signature{}), func(w *writer) { // refuel
		w.op(opGlobalGet, m.stack())
		w.op(opCall, m.pauseImport())
		w.constant(fullTank)
		w.op(opGlobalSet, m.fuel())
	})

	// payForBulk hands back the length that it is given.
	m.addFunction(m.addType(signature{params: []byte{typeI32}, results: []byte{typeI32}}), func(w *writer) {
		w.op(opGlobalGet, m.fuel())
		w.op(opLocalGet, 0)
		w.constant(int32(bits.TrailingZeros(bulkPerFuel)))
		w.bytes(opI32ShrU, opI32Sub)
		w.op(opGlobalSet, m.fuel())
		w.op(opGlobalGet, m.fuel())
		m.refuelIfNegative(w)
		w.op(opLocalGet, 0)
	})

	// Nobody knows what a call to the host costs, so a pause follows each, be it direct or through a table.
	for i, t := range m.functions[:m.importedFunctions] {
		m.addFunction(t, func(w *writer) {
			for param := range m.types[t].params {
				w.op(opLocalGet, uint32(param))
			}
			w.op(opCall, uint32(i))
			w.op(opCall, m.refuel())
		})
	}
}

func (m *module) addType(s signature) uint32 {
	s.write(m.lists[typeSection].add())
	return m.lists[typeSection].count - 1
}

func (m *module) addFunction(t uint32, write func(*writer)) {
	body := writer{0} // It has no locals.
	write(&body)
	body.bytes(opEnd)
	m.lists[functionSection].add().u32(t)
	m.lists[codeSection].add().part(body)
}

// refuelIfNegative takes a number off the operand stack.
func (m *module) refuelIfNegative(w *writer) {
	w.constant(0)
	w.bytes(opI32LtS, opIf, typeNone)
	w.op(opCall, m.refuel())
	w.bytes(opEnd)
}
