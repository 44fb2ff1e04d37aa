package meter

import (
	"bytes"
	"errors"
	"slices"
)

const preamble = "\x00asm\x01\x00\x00\x00"

// The ids of sections.
const (
	customSection = iota
	typeSection
	importSection
	functionSection
	tableSection
	memorySection
	globalSection
	exportSection
	startSection
	elementSection
	codeSection
	dataSection
	dataCountSection
	sectionIDs
)

var sectionOrder = [...]byte{
	typeSection, importSection, functionSection, tableSection, memorySection, globalSection,
	exportSection, startSection, elementSection, dataCountSection, codeSection, dataSection,
}

// The kinds of import and export.
const (
	functionKind = iota
	tableKind
	memoryKind
	globalKind
)

// These bound what a module makes the host allocate outside its memory. Compilers stay far below them.
const (
	maxTypes        = 10_000
	maxValues       = 1000 // A type's parameters, or its results.
	maxImports      = 1000
	maxFunctions    = 200_000
	maxTables       = 4
	maxTableEntries = 1 << 18 // Of each table, and of all element segments together.
	maxGlobals      = 10_000
	maxExports      = 10_000
	maxSegments     = 200_000
	maxLocals       = 50_000  // Of a function.
	maxAllLocals    = 1 << 23 // Of all functions together.
)

type signature struct{ params, results []byte }

// A module is the rewriting of one. Its numbers are those of the original, imports included.
type module struct {
	types               []signature
	functions           []uint32 // The type of each.
	importsMemory       bool
	importedFunctions   int
	tables, globals     int
	elements, allLocals int // Towards their bounds.

	imports []Import
	exports []string

	lists   [sectionIDs]list   // The output's sections,
	numbers [sectionIDs]writer // and those that hold a single number.
	names   list
}

func (m *module) read(binary []byte) (err error) {
	if !bytes.HasPrefix(binary, []byte(preamble)) {
		return errors.New("it does not begin as a WebAssembly module does")
	}
	file := &reader{rest: binary[len(preamble):], end: len(binary), err: &err}
	var names *reader
	for allowed := sectionOrder[:]; file.more(); {
		id, r := file.byte(), file.part()
		if id == customSection {
			if r.name() == "name" {
				names = r
			}
			continue
		}
		place := slices.Index(allowed, id)
		if place < 0 {
			file.fail("section %d is out of order, or not in WebAssembly 2.0", id)
			break
		}
		allowed = allowed[place+1:]
		m.readSection(id, r)
		r.finish()
	}
	if m.lists[codeSection].count != m.lists[functionSection].count {
		file.fail("a function has no code")
	}
	if names != nil && file.ok() {
		m.readNames(names)
	}
	return err
}

func (m *module) readSection(id byte, r *reader) {
	each := func(most int, things string, read func(*reader, *writer)) {
		for n := r.count(most, things); n > 0 && r.ok(); n-- {
			read(r, m.lists[id].add())
		}
	}
	switch id {
	case typeSection:
		each(maxTypes, "types", m.readType)
	case importSection:
		each(maxImports, "imports", m.readImport)
	case functionSection:
		each(maxFunctions, "functions", m.readFunctionType)
	case tableSection:
		each(maxTables-m.tables, "tables", m.readTable)
	case memorySection:
		each(1, "memories", readMemory)
	case globalSection:
		each(maxGlobals, "globals", m.readGlobal)
	case exportSection:
		each(maxExports, "exports", m.readExport)
	case startSection:
		m.numbers[id].u32(m.readFunctionIndex(r))
	case elementSection:
		each(maxSegments, "element segments", m.readElements)
	case dataCountSection:
		m.numbers[id].u32(r.u32())
	case codeSection:
		m.lists[id].entries = make(writer, 0, len(r.rest)+len(r.rest)/4)
		f := function{module: m, resultTypes: map[string]uint32{}}
		each(len(m.functions)-m.importedFunctions, "function bodies", f.rewrite)
	case dataSection:
		if m.joinData(*r) {
			r.rest = nil
		} else {
			each(maxSegments, "data segments", m.readData)
		}
	}
}

func (m *module) readType(r *reader, w *writer) {
	if form := r.byte(); form != typeFunction {
		r.fail("type form %#x is not in WebAssembly 2.0", form)
	}
	values := func() (types []byte) {
		for range r.count(maxValues, "parameters or results") {
			types = append(types, r.valueType())
		}
		return types
	}
	s := signature{params: values(), results: values()}
	m.types = append(m.types, s)
	s.write(w)
}

func (s signature) write(w *writer) {
	w.bytes(typeFunction)
	w.part(s.params)
	w.part(s.results)
}

func (m *module) readImport(r *reader, w *writer) {
	from, name, kind := r.name(), r.name(), r.byte()
	if from == hostModule {
		r.fail("it imports from %s, which is reserved", hostModule)
	}
	m.imports = append(m.imports, Import{Module: from, Name: name})
	w.part([]byte(from))
	w.part([]byte(name))
	w.bytes(kind)
	switch kind {
	case functionKind:
		m.readFunctionType(r, w)
		m.importedFunctions++
	case tableKind:
		m.readTable(r, w)
	case memoryKind:
		readMemory(r, w)
		m.importsMemory = true
	case globalKind:
		w.bytes(r.valueType(), r.byte())
		m.globals++
	default:
		r.fail("import kind %d is not in WebAssembly 2.0", kind)
	}
}

func (m *module) readFunctionType(r *reader, w *writer) {
	t := r.index(len(m.types), "type")
	m.functions = append(m.functions, t)
	w.u32(t)
}

// readTable gives every table a maximum, since tables lie outside the memory that is capped.
func (m *module) readTable(r *reader, w *writer) {
	w.bytes(r.referenceType())
	least, most, bounded := readLimits(r)
	if least > maxTableEntries {
		r.fail("a table has more than %d entries", maxTableEntries)
	}
	if !bounded || most > maxTableEntries {
		most = maxTableEntries
	}
	writeLimits(w, least, most, true)
	m.tables++
}

func readMemory(r *reader, w *writer) {
	least, most, bounded := readLimits(r)
	writeLimits(w, least, most, bounded)
}

func readLimits(r *reader) (least, most uint32, bounded bool) {
	flags := r.byte()
	if flags > 1 {
		r.fail("shared and 64-bit memories are not in WebAssembly 2.0")
	}
	if least = r.u32(); flags == 1 {
		return least, r.u32(), true
	}
	return least, 0, false
}

func writeLimits(w *writer, least, most uint32, bounded bool) {
	if !bounded {
		w.op(0, least)
		return
	}
	w.op(1, least)
	w.u32(most)
}

func (m *module) readGlobal(r *reader, w *writer) {
	w.bytes(r.valueType(), r.byte())
	m.readConstant(r, w)
	m.globals++
}

func (m *module) readExport(r *reader, w *writer) {
	name, kind := r.name(), r.byte()
	w.part([]byte(name))
	switch kind {
	case functionKind:
		m.exports = append(m.exports, name)
		w.op(kind, m.readFunctionIndex(r))
	case globalKind:
		w.op(kind, r.index(m.globals, "global"))
	case tableKind, memoryKind:
		w.op(kind, r.u32())
	default:
		r.fail("export kind %d is not in WebAssembly 2.0", kind)
	}
}

const functionNames = 1 // The id of a part of the name section.

// readNames keeps the names of functions, for stack traces. The standard forbids refusing a module
// for a custom section, so names that can't be read are dropped.
func (m *module) readNames(section *reader) {
	section.err = new(error)
	for section.more() {
		id, r := section.byte(), section.part()
		if id != functionNames {
			continue
		}
		for range r.count(len(m.functions), "names") {
			if i, name := r.index(len(m.functions), "function"), r.name(); int(i) >= m.importedFunctions {
				w := m.names.add()
				w.u32(m.moved(i))
				w.part([]byte(name))
			}
		}
		break
	}
	if !section.ok() {
		m.names = list{}
	}
}

// hollow replaces the code of every function with a trap.
func (m *module) hollow() {
	var code list
	for range m.lists[codeSection].count {
		code.add().part([]byte{0, opUnreachable, opEnd})
	}
	m.lists[codeSection] = code
}

func (m *module) write() []byte {
	w := make(writer, 0, len(m.lists[codeSection].entries)+len(m.lists[dataSection].entries)+len(m.names.entries)+1<<16)
	w.bytes([]byte(preamble)...)
	for _, id := range sectionOrder {
		content := m.numbers[id]
		if m.lists[id].count > 0 {
			content = m.lists[id].encode()
		}
		if content != nil {
			w.bytes(id)
			w.part(content)
		}
	}
	if m.names.count > 0 {
		var content writer
		content.part([]byte("name"))
		content.bytes(functionNames)
		content.part(m.names.encode())
		w.bytes(customSection)
		w.part(content)
	}
	return w
}
