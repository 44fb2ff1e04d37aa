package process

import (
	"bytes"
	"os/exec"
	"strconv"
)

// stopped reports whether the process has stopped or ended.
func stopped(pid int) bool {
	state, _ := exec.Command("ps", "-o", "state=", "-p", strconv.Itoa(pid)).Output() // It fails if the process has ended.
	return len(bytes.TrimSpace(state)) == 0 || bytes.ContainsAny(state, "TZ")
}
