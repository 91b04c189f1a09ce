package network

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"

	"plait/bench/internal/process"
)

// Host is where one node lives: loopback, or a namespace of its own.
type Host struct {
	IP string
	// keeper holds the namespace open while the node is down. It is nil on loopback.
	keeper *process.Process
	link   string
}

var hostsMade atomic.Uint32

// Loopback returns a host that cannot be cut off.
func Loopback() *Host { return &Host{IP: "127.0.0.1"} }

// NewHost makes a namespace, and routes between it and all the others.
func NewHost(ctx context.Context) (*Host, error) {
	if !Isolated() {
		return nil, errors.New("the harness has no network of its own")
	}
	cmd := exec.Command("sleep", "infinity")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	keeper, err := process.Start(cmd)
	if err != nil {
		return nil, fmt.Errorf("making a network namespace: %w", err)
	}
	n := hostsMade.Add(1)
	subnet := fmt.Sprintf("10.%d.%d.", n>>8&0xff, n&0xff)
	h := &Host{IP: subnet + "2", keeper: keeper, link: fmt.Sprintf("host%d", n)}
	ip := func(format string, args ...any) []string {
		return strings.Fields("ip " + fmt.Sprintf(format, args...))
	}
	for _, argv := range [][]string{
		ip("link add name %s type veth peer name eth0 netns %d", h.link, keeper.PID()),
		ip("address add %s1/24 dev %s", subnet, h.link),
		ip("link set %s up", h.link),
		h.Command(ip("link set lo up")...),
		h.Command(ip("address add %s/24 dev eth0", h.IP)...),
		h.Command(ip("link set eth0 up")...),
		h.Command(ip("route add default via %s1", subnet)...),
	} {
		if _, err := process.Run(ctx, argv...); err != nil {
			h.Close()
			return nil, err
		}
	}
	return h, nil
}

// Command returns the command line that runs argv on the host, in the same process.
func (h *Host) Command(argv ...string) []string {
	if h.keeper == nil {
		return argv
	}
	return append([]string{"nsenter", fmt.Sprintf("--net=/proc/%d/ns/net", h.keeper.PID())}, argv...)
}

// Close lets the namespace go.
func (h *Host) Close() {
	if h.keeper != nil {
		h.keeper.Kill()
	}
}

// Ports come from below the range that the kernel gives to outgoing connections, so that none is
// taken while its node restarts. The random start keeps two harnesses apart.
const firstPort, portCount = 20000, 10000

var (
	portOffset = rand.Uint32N(portCount)
	portsTried atomic.Uint32
)

// FreeAddress returns an address on the host that nothing listens on.
func (h *Host) FreeAddress() (string, error) {
	for range portCount {
		port := firstPort + (portOffset+portsTried.Add(1))%portCount
		if listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port)); err == nil {
			return fmt.Sprintf("%s:%d", h.IP, port), listener.Close()
		}
	}
	return "", fmt.Errorf("no free port from %d to %d", firstPort, firstPort+portCount-1)
}
