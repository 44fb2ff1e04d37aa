package process

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"syscall"
)

// The ports lie below those that the kernel hands to outgoing connections, so none is taken while its server restarts.
const firstPort, portCount = 20000, 12000

// FreeAddr returns a free loopback address that no other caller, in any process, gets while this process lives.
func FreeAddr() (string, error) {
	loopback := [4]byte{127, 0, 0, 1}
	for range 200 {
		port := firstPort + rand.N(portCount)
		addr := netip.AddrPortFrom(netip.AddrFrom4(loopback), uint16(port)).String()

		// The UDP port of the same number is the reservation. Its descriptor stays open until we exit.
		syscall.ForkLock.RLock()
		reservation, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_DGRAM, 0)
		if err == nil {
			syscall.CloseOnExec(reservation)
		}
		syscall.ForkLock.RUnlock()
		if err != nil {
			return "", fmt.Errorf("reserve a port: %w", err)
		}
		if syscall.Bind(reservation, &syscall.SockaddrInet4{Port: port, Addr: loopback}) == nil && canListen(addr) {
			return addr, nil
		}
		_ = syscall.Close(reservation)
	}
	return "", errors.New("found no free loopback port in 200 tries")
}

func canListen(addr string) bool {
	listener, err := net.Listen("tcp", addr)
	return err == nil && listener.Close() == nil
}
