package supervisor

import "syscall"

// macOS has no death signal, so there a child must watch its lifeline.
func attributes(bool) *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
