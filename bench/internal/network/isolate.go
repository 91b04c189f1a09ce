// Package network gives each node an address, and cuts the paths between nodes.
//
// Cuts need a network of the harness's own. The harness starts itself again in an empty network
// namespace, which then routes between one more namespace for each node. The machine's own
// interfaces and firewall are never touched, and the kernel removes everything at exit.
package network

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"plait/bench/internal/process"
)

// outerVariable tells the restarted harness which namespace it has left.
const outerVariable = "BENCH_OUTER_NETWORK"

// Isolated reports whether this process runs in a network namespace that Isolate made.
func Isolated() bool {
	own, err := os.Readlink("/proc/self/ns/net")
	outer := os.Getenv(outerVariable)
	return err == nil && outer != "" && outer != own
}

// Isolate runs this program again, with the same arguments, in a new network namespace, and returns
// its exit code. An error means that the machine does not allow it, and that nothing has run.
func Isolate(ctx context.Context) (int, error) {
	for _, tool := range []string{"ip", "nft", "ss", "nsenter"} {
		if _, err := exec.LookPath(tool); err != nil {
			return 0, err
		}
	}
	outer, err := os.Readlink("/proc/self/ns/net")
	if err != nil {
		return 0, err
	}
	// Some systems grant the namespace, but no rights in it.
	if err := inNewNamespace(exec.Command("nft", "add", "table", "ip", "trial")).Run(); err != nil {
		return 0, fmt.Errorf("using nftables in a new network namespace: %w", err)
	}
	cmd := inNewNamespace(exec.Command("/proc/self/exe", os.Args[1:]...))
	cmd.Env = append(os.Environ(), outerVariable+"="+outer)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Signal(syscall.SIGTERM) })()
	_ = cmd.Wait() // The exit code carries the outcome.
	return cmd.ProcessState.ExitCode(), nil
}

func inNewNamespace(cmd *exec.Cmd) *exec.Cmd {
	attr := &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGTERM}
	if os.Geteuid() != 0 {
		attr.Cloneflags |= syscall.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	cmd.SysProcAttr = attr
	return cmd
}

// BecomeRouter readies the namespace that Isolate made.
func BecomeRouter(ctx context.Context) error {
	if !Isolated() {
		return errors.New("refusing to change a network that the harness did not make")
	}
	if _, err := process.Run(ctx, "ip", "link", "set", "lo", "up"); err != nil {
		return err
	}
	return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0)
}
