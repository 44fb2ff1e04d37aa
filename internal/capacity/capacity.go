// Package capacity finds how much memory and how many open files the process may have, and gives back memory that it no longer needs.
package capacity

import (
	"io/fs"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// Files returns the limit on open files. Go raises that to the hard limit when it starts.
func Files() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur, math.MaxInt32))
}

// LogFiles returns how many of so many files the logs keep open, unless a setting says otherwise.
func LogFiles(files int) int { return min(files/4, 4096) }

// Memory returns the least of the machine's memory and the limits of the process's cgroup and those above it,
// or math.MaxInt64 if none is known. root is the root of a Linux file system.
func Memory(root fs.FS) int64 {
	least := int64(math.MaxInt64)
	for line := range strings.Lines(read(root, "proc/meminfo")) {
		if fields := strings.Fields(line); len(fields) == 3 && fields[0] == "MemTotal:" {
			if kib, err := strconv.ParseInt(fields[1], 10, 53); err == nil {
				least = kib << 10
			}
		}
	}
	for line := range strings.Lines(read(root, "proc/self/cgroup")) {
		switch fields := strings.SplitN(strings.TrimSpace(line), ":", 3); {
		case len(fields) < 3:
		case fields[1] == "":
			least = min(least, cgroupLimit(root, "sys/fs/cgroup", fields[2], "memory.max", "memory.high"))
		case slices.Contains(strings.Split(fields[1], ","), "memory"):
			least = min(least, cgroupLimit(root, "sys/fs/cgroup/memory", fields[2], "memory.limit_in_bytes"))
		}
	}
	return least
}

// cgroupLimit goes all the way up, because a container may have its own group mounted at the top.
func cgroupLimit(root fs.FS, mount, group string, files ...string) int64 {
	least := int64(math.MaxInt64)
	for group = path.Clean("/" + group); ; group = path.Dir(group) {
		for _, file := range files {
			if n, err := strconv.ParseInt(strings.TrimSpace(read(root, path.Join(mount, group, file))), 10, 64); err == nil && n > 0 {
				least = min(least, n)
			}
		}
		if group == "/" {
			return least
		}
	}
}

// read takes a missing file for an empty one.
func read(root fs.FS, name string) string {
	text, _ := fs.ReadFile(root, name)
	return string(text)
}
