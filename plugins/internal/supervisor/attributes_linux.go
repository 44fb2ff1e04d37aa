package supervisor

import "syscall"

// In a group of its own a child is spared the terminal's Ctrl-C, and can be killed with all that it started.
// The death signal ends even one that is frozen, and can't notice its lifeline.
func attributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
