package server

import "golang.org/x/sys/unix"

// pollHangUp is the event of a peer that has closed its side, even if its data is still unread.
const pollHangUp = unix.POLLRDHUP
