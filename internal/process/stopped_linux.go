package process

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// stopped reports whether every thread has stopped or ended.
func stopped(pid int) bool {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", pid)) // The pattern is well formed.
	for _, thread := range threads {
		stat, _ := os.ReadFile(thread) // It is empty if the thread has ended.
		// The state follows the program's name, which is in brackets and may have any character.
		if at := bytes.LastIndexByte(stat, ')') + 2; at < len(stat) && !strings.ContainsRune("TtZX", rune(stat[at])) {
			return false
		}
	}
	return true
}
