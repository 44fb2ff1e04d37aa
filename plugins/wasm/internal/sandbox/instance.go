package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"
	"github.com/tetratelabs/wazero/sys"

	"github.com/klamm/klamm/plugins/wasm/internal/meter"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/sdk/abi"
)

// startTimeout is apart from a call's, so that a tight one doesn't keep a busy broker from loading its plugins.
const startTimeout = 5 * time.Second

// An instance answers one call at a time. After an error it must be closed: a guest that has trapped
// can seem well, and fail much later.
type instance struct {
	limits       Limits
	memory       *memory
	module       api.Module
	buffer, call api.Function
	operand      [1]uint64
	address      uint32 // Of the guest's buffer for requests,
	room         int    // which has so many bytes.
	output       output
	lastUsed     time.Time
}

func newInstance(ctx context.Context, p *program, limits Limits) (_ *instance, err error) {
	in := &instance{limits: limits}
	if in.memory, err = newMemory(limits.MemoryBytes); err != nil {
		return nil, err
	}
	ctx, end := in.begin(ctx, startTimeout)
	defer end()

	// wazero's defaults give no files, no sockets, a clock that is made up and a sleep that returns at once.
	// Its random bytes would be the same everywhere, which lets a producer choose keys that collide in a map.
	config := wazero.NewModuleConfig().WithName("").WithArgs(p.name).WithStartFunctions().WithRandSource(rand.Reader).
		WithStdout(in.output.stream(slog.LevelInfo)).WithStderr(in.output.stream(slog.LevelWarn)).
		WithEnv("GOMEMLIMIT", strconv.FormatInt(limits.MemoryBytes/4*3, 10))
	if in.module, err = p.runtime.InstantiateModule(experimental.WithMemoryAllocator(ctx, in.memory), p.module, config); err == nil {
		if initialize := in.module.ExportedFunction(exportInitialize); initialize != nil {
			_, err = initialize.Call(ctx)
		}
	}
	if err != nil {
		in.close()
		return nil, fmt.Errorf("while it started, %w", in.explain(ctx, err))
	}
	in.buffer, in.call = in.module.ExportedFunction(abi.ExportBuffer), in.module.ExportedFunction(abi.ExportCall)
	return in, nil
}

func (in *instance) close() {
	if in.module != nil {
		_ = in.module.Close(context.Background()) // It has no file to fail on.
	}
	in.memory.unmap()
}

// begin returns the context in which the guest runs, and what to call afterwards.
func (in *instance) begin(ctx context.Context, timeout time.Duration) (context.Context, func()) {
	cancel := func() {}
	if deadline, has := ctx.Deadline(); !has || time.Until(deadline) > timeout { // A produce check is spared a second timer.
		ctx, cancel = context.WithTimeout(ctx, timeout)
	}
	in.memory.refused = false
	return in.output.begin(ctx), func() {
		in.output.end()
		cancel()
	}
}

// exchange is an [abi.Transport].
func (in *instance) exchange(ctx context.Context, request []byte, read func([]byte) error) error {
	ctx, end := in.begin(ctx, in.limits.CallTimeout)
	defer end()
	if len(request) > in.room {
		room := len(request) + len(request)/4
		address, err := in.run(ctx, in.buffer, room)
		if err != nil {
			return err
		}
		in.address, in.room = uint32(address), room
	}
	memory := in.module.Memory()
	if !memory.Write(in.address, request) {
		return fmt.Errorf("%w: its buffer lies outside its memory", abi.ErrMalformed)
	}
	place, err := in.run(ctx, in.call, len(request))
	if err != nil {
		return err
	}
	reply, ok := memory.Read(uint32(place>>32), uint32(place))
	if !ok {
		return fmt.Errorf("%w: it lies outside the plugin's memory", abi.ErrMalformed)
	}
	return read(reply)
}

func (in *instance) run(ctx context.Context, f api.Function, size int) (uint64, error) {
	in.operand[0] = uint64(size)
	if err := f.CallWithStack(ctx, in.operand[:]); err != nil {
		return 0, in.explain(ctx, err)
	}
	return in.operand[0], nil
}

// explain turns wazero's error into one line for an operator, and logs the guest's stack for the author.
func (in *instance) explain(ctx context.Context, err error) error {
	if errors.Is(err, context.Canceled) {
		return context.Canceled
	}
	trap, stack, _ := strings.Cut(err.Error(), "\nwasm stack trace:\n")
	exit, exited := errors.AsType[*sys.ExitError](err)
	switch {
	case in.memory.refused:
		err = fmt.Errorf("it ran out of memory at %d MiB (%s)", in.limits.MemoryBytes>>20, MemoryKey)
	case errors.Is(err, meter.ErrTooDeep), strings.HasSuffix(trap, "stack overflow"):
		err = errors.New("it ran out of stack, as in an endless recursion")
	case ctx.Err() != nil && errors.Is(err, context.Cause(ctx)):
		err = errors.New("it ran past its deadline, and was stopped")
	case exited:
		err = fmt.Errorf("it exited with status %d%s", exit.ExitCode(), in.output.lastWords())
	case stack == "":
		err = fmt.Errorf("it did not fit this runtime (%.300s): build it again with this Klamm's SDK", trap)
	default:
		err = fmt.Errorf("it crashed (%.300s)%s", strings.TrimPrefix(trap, "wasm error: "), in.output.lastWords())
	}
	if names := functionNames(stack); names != "" {
		sdk.Logger(ctx).ErrorContext(ctx, "the plugin was stopped", "reason", err, "stack", names)
	}
	return err
}

// functionNames returns the guest's named functions in a stack trace of wazero's, the innermost first.
func functionNames(stack string) string {
	var names []string
	for frame := range strings.Lines(stack) {
		name, _, isCall := strings.Cut(strings.TrimSpace(frame), "(")
		if name, isGuests := strings.CutPrefix(name, "."); isCall && isGuests && !strings.HasPrefix(name, "$") {
			names = append(names, fmt.Sprintf("%.100s", name))
		}
	}
	return strings.Join(slices.Compact(names), " < ")
}
