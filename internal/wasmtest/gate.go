package wasmtest

import (
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/sdk/abi"
)

// A Gate is a tiny produce check that shows which version runs: it logs "asked VERSION", and rejects every write
// with "refused by VERSION".
type Gate struct {
	Name, Version string
	// Settings have only a name and a type.
	Settings []sdk.Setting
	// AsPolicy makes it claim to be a retention policy instead.
	AsPolicy bool
}

// Assemble returns the gate's module.
func (g Gate) Assemble() []byte {
	const retain, check, logKind = 1 << 1, 1 << 6, 3
	methods := uint32(check)
	if g.AsPolicy {
		methods = retain
	}
	settings := u32(uint32(len(g.Settings)))
	for _, s := range g.Settings {
		const noBounds = 2 * 9
		settings = Seq(settings, text(string(Seq(text(s.Name), text(string(s.Type)), text(""), text(""), make([]byte, noBounds), u32(0)))))
	}
	line := Seq([]byte{logKind}, text(string(Seq(u32(0), text("asked "+g.Version), u32(0)))))
	rejection := Reply(Seq([]byte{1}, u32(0), text("refused by "+g.Version)))
	return Guest{
		Manifest: Reply(Seq(u32(abi.Version), text(g.Name), text(g.Version), text("It lets nothing in."), settings,
			u32(methods), text(""), u32(0), []byte{0}, u32(0))),
		Imports: []Func{{Module: abi.ImportModule, Name: abi.ImportLog, Params: I32 + I32}},
		Data:    Seq(line, rejection),
		Answer: Seq(Const(DataAddress), Const(int32(len(line))), Call(0),
			Const64(int64(DataAddress+len(line))<<32|int64(len(rejection)))),
	}.Module().Assemble()
}
