package serve

import (
	"context"
	"log/slog"
	"unsafe"

	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/sdk/internal/guest"
)

// instance is global because exports have nothing else to go by. The broker calls them one at a time.
var instance struct {
	guest.Guest
	request []byte
	ctx     context.Context
	level   slog.Level
}

func serve(p *sdk.Plugin) { instance.Plugin = p }

// Go runs only the initializers of a c-shared module. Running main too lets an author write one entry point.
//
//go:linkname runMain main.main
func runMain()

//go:wasmimport klamm log
func hostLog(message unsafe.Pointer, size uint32)

//go:wasmexport klamm_buffer
func buffer(size uint32) unsafe.Pointer {
	if int(size) > len(instance.request) {
		instance.request = nil // The collector may take the old one to make room.
		instance.request = make([]byte, size)
	}
	return unsafe.Pointer(unsafe.SliceData(instance.request))
}

//go:wasmexport klamm_call
func call(size uint32) uint64 {
	if instance.Plugin == nil {
		if runMain(); instance.Plugin == nil {
			panic("main returned without calling serve.Main")
		}
	}
	request := instance.request[:size]
	if level := guest.Level(request); instance.ctx == nil || level != instance.level {
		instance.level = level
		instance.ctx = sdk.WithLogger(context.Background(), guest.Logger(level, func(message []byte) {
			hostLog(unsafe.Pointer(unsafe.SliceData(message)), uint32(len(message)))
		}))
	}
	reply := instance.Answer(instance.ctx, request)
	return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(reply))))<<32 | uint64(len(reply))
}
