package supervisor

import "syscall"

// In a group of its own a child is spared the terminal's Ctrl-C, and can be killed with all that it started.
// The death signal is for one that is frozen, and can't notice its lifeline: it ends it, or thaws it to tidy up.
func attributes(tidiesUp bool) *syscall.SysProcAttr {
	if tidiesUp {
		return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGCONT}
	}
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
