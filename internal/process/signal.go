package process

import (
	"fmt"
	"syscall"
	"time"
)

// stopTimeout allows for a thread that is in a slow sync, which no signal interrupts.
const stopTimeout = time.Minute

// Signal sends a signal to any process. After SIGSTOP it waits until the process has stopped or ended: threads run on
// until one of them gets a core and acts on the signal.
func Signal(pid int, signal syscall.Signal) error {
	if err := syscall.Kill(pid, signal); err != nil || signal != syscall.SIGSTOP {
		return err
	}
	return awaitStopped(pid)
}

func awaitStopped(pid int) error {
	for deadline := time.Now().Add(stopTimeout); !stopped(pid); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("process %d still runs %s after SIGSTOP", pid, stopTimeout)
		}
	}
	return nil
}
