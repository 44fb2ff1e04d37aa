package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/klamm/klamm/internal/process"
)

func cpuTime(pid int) (time.Duration, error) {
	text, err := ps(pid, "time") // Minutes and seconds, as in 1:02.03.
	if err != nil {
		return 0, err
	}
	return time.ParseDuration(strings.Replace(text, ":", "m", 1) + "s")
}

// compilerTime is unknown, since ps does not name threads. Warming up then goes by speed alone.
func compilerTime(int) time.Duration { return 0 }

func residentBytes(pid int) (int64, error) {
	text, err := ps(pid, "rss")
	if err != nil {
		return 0, err
	}
	kib, err := strconv.ParseInt(text, 10, 64)
	return kib << 10, err
}

func ownBytes(int) (int64, error) { return 0, errors.ErrUnsupported }

func peakResidentBytes(int) (int64, error) { return 0, errors.ErrUnsupported }

func uncache(*os.File) error { return errors.ErrUnsupported }

func ps(pid int, column string) (string, error) {
	text, err := process.Output(process.Command(context.Background(), "ps", "-o", column+"=", "-p", strconv.Itoa(pid)))
	return strings.TrimSpace(text), err
}

// machine names the processor and the memory, as far as they are known.
func machine() string {
	name, _ := unix.Sysctl("machdep.cpu.brand_string")
	memory, _ := unix.SysctlUint64("hw.memsize")
	return fmt.Sprintf("%s, %d GiB", name, memory>>30)
}
