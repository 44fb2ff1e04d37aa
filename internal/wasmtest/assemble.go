// Package wasmtest makes WebAssembly modules for tests: small ones by hand, and real ones with Go's compiler.
package wasmtest

import (
	"encoding/binary"
	"slices"
)

// Code is a sequence of instructions.
type Code = []byte

// The types of value, and lists of them.
const (
	I32 = "\x7f"
	I64 = "\x7e"
)

// A Func is a function, which is imported if it names a module.
type Func struct {
	Module string
	// Name is what it is imported or exported as. Empty keeps it to itself.
	Name                    string
	Params, Results, Locals string
	Code                    Code
}

// A Module has the memory "memory" of one page, a table of all its functions, and one mutable i32 global.
// Function i has type i.
type Module struct {
	Funcs []Func // The imported come first.
	Start string // The name of its start function.
	Data  []byte // What its memory begins with.
	// ImportedGlobal makes an i32 from the module "env" its first global.
	ImportedGlobal string
}

// Assemble returns the module's binary.
func (m Module) Assemble() []byte {
	var types, imports, functions, exports, elements, bodies [][]byte
	var start []byte
	for i, f := range m.Funcs {
		types = append(types, Seq(Code{0x60}, sized(f.Params), sized(f.Results)))
		elements = append(elements, number(i))
		if f.Module != "" {
			imports = append(imports, Seq(sized(f.Module), sized(f.Name), Op(0, i)))
			continue
		}
		var locals [][]byte
		for _, t := range []byte(f.Locals) {
			locals = append(locals, []byte{1, t})
		}
		functions = append(functions, number(i))
		bodies = append(bodies, sized(Seq(list(locals...), f.Code, end())))
		if f.Name != "" {
			exports = append(exports, Seq(sized(f.Name), Op(0, i)))
		}
		if f.Name != "" && f.Name == m.Start {
			start = Section(8, number(i))
		}
	}
	if m.ImportedGlobal != "" {
		imports = append(imports, Seq(sized("env"), sized(m.ImportedGlobal), Code{3, I32[0], 0}))
	}
	return Seq([]byte("\x00asm\x01\x00\x00\x00"),
		Section(1, list(types...)),
		Section(2, list(imports...)),
		Section(3, list(functions...)),
		Section(4, list(Op(0x70, 0, len(elements)))),
		Section(5, list(Code{0, 1})),
		Section(6, list(Seq(Code{I32[0], 1}, Const(0), end()))),
		Section(7, list(append(exports, Seq(sized("memory"), Op(2, 0)))...)),
		start,
		Section(9, list(Seq(Code{0}, Const(0), end(), list(elements...)))),
		Section(10, list(bodies...)),
		Section(11, list(Seq(Code{0}, Const(0), end(), sized(m.Data)))))
}

// Section encodes a section.
func Section(id byte, content []byte) []byte { return Seq(Code{id}, sized(content)) }

// Seq joins pieces of code.
func Seq(pieces ...Code) Code { return slices.Concat(pieces...) }

// Op returns an instruction with its unsigned immediates.
func Op(opcode byte, immediates ...int) Code {
	code := Code{opcode}
	for _, n := range immediates {
		code = append(code, number(n)...)
	}
	return code
}

// Const returns an i32.const.
func Const(n int32) Code { return signed(0x41, int64(n)) }

// Const64 returns an i64.const.
func Const64(n int64) Code { return signed(0x42, n) }

// Call calls function i.
func Call(i int) Code { return Op(0x10, i) }

// Block returns a block without a type.
func Block(body ...Code) Code { return Seq(Code{0x02, 0x40}, Seq(body...), end()) }

// Loop returns a loop without a type.
func Loop(body ...Code) Code { return Seq(Code{0x03, 0x40}, Seq(body...), end()) }

// If runs the body if it finds other than zero on the stack.
func If(body ...Code) Code { return Seq(Code{0x04, 0x40}, Seq(body...), end()) }

// Forever repeats the body, and leaves whatever the function returns.
func Forever(body ...Code) Code { return Seq(Loop(Seq(body...), Op(0x0c, 0)), Op(0x00)) }

func end() Code           { return Code{0x0b} }
func number(n int) []byte { return binary.AppendUvarint(nil, uint64(n)) }

func signed(opcode byte, n int64) Code {
	code := Code{opcode}
	for ; n < -64 || n >= 64; n >>= 7 {
		code = append(code, byte(n)|0x80)
	}
	return append(code, byte(n)&0x7f)
}

func sized[T string | []byte](content T) []byte { return append(number(len(content)), content...) }
func list(entries ...[]byte) []byte             { return Seq(number(len(entries)), Seq(entries...)) }
