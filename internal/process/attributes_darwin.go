package process

import "syscall"

// macOS has no death signal, so a child stays in its parent's process group, where Ctrl-C reaches it.
func attributes() *syscall.SysProcAttr { return nil }
