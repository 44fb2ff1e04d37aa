package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"golang.org/x/sys/unix"
)

// cpuTime reads the clock that clock_getcpuclockid(3) names, which is finer than the ticks in /proc.
func cpuTime(pid int) (time.Duration, error) {
	const schedulerClock = 2
	var used unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &used)
	return time.Duration(used.Nano()), err
}

// compilerTime is the CPU time of the threads that HotSpot names as its compilers. One that ends meanwhile is left out.
func compilerTime(pid int) (total time.Duration) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid))
	for _, thread := range threads {
		if name, _ := os.ReadFile(filepath.Join(thread, "comm")); bytes.Contains(name, []byte("CompilerThre")) {
			var running time.Duration
			text, _ := os.ReadFile(filepath.Join(thread, "schedstat"))
			_, _ = fmt.Sscan(string(text), &running)
			total += running
		}
	}
	return total
}

func residentBytes(pid int) (int64, error) { return statusBytes(pid, "VmRSS:") }

// ownBytes leaves out the pages of the program's files, which processes share and the system can drop.
func ownBytes(pid int) (int64, error) { return statusBytes(pid, "RssAnon:") }

func peakResidentBytes(pid int) (int64, error) { return statusBytes(pid, "VmHWM:") }

func statusBytes(pid int, field string) (int64, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	_, text, _ = bytes.Cut(text, []byte(field))
	var kib int64
	_, err = fmt.Sscan(string(text), &kib)
	return kib << 10, err
}

// uncache drops a synced file from the page cache.
func uncache(file *os.File) error { return unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED) }

// machine names the processor and the memory, as far as they are known.
func machine() string {
	name := "An unnamed processor"
	text, _ := os.ReadFile("/proc/cpuinfo")
	if match := regexp.MustCompile(`model name\s*: (.+)`).FindSubmatch(text); match != nil {
		name = string(match[1])
	}
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return name
	}
	return fmt.Sprintf("%s, %.0f GiB", name, float64(info.Totalram)*float64(info.Unit)/(1<<30))
}
