package failover

import (
	"context"
	"errors"
	"io"
	"syscall"

	"plait/bench/internal/network"
	"plait/bench/internal/system"
)

// victimRule says which node a fault falls on. It always leads the partitions that are watched.
type victimRule int

const (
	eachInTurn victimRule = iota
	notTheController
	theController
	// leaderOfMost goes with a cluster of many partitions, which is kept from trial to trial.
	leaderOfMost
)

// Fault is one row of the table.
type Fault struct {
	Name  string
	label string
	// Cuts is set if it needs a network of the harness's own.
	Cuts bool
	// drill is set if the node does it to itself, which only Plait can.
	drill bool
	// ends is set if the process exits.
	ends bool
	// planned is set if the node has the time to answer every write.
	planned bool
	// creeping is set if writes may go on for a while before it bites, or it may miss some of the
	// node's partitions. All of those are then watched, until health shows the fault.
	creeping bool
	victim   victimRule

	// aim, inject and heal are the steps of a trial. Only inject is required.
	aim, inject, heal func(context.Context, *trial) error
}

// Faults lists every fault, in the order of the table.
var Faults = []Fault{
	{Name: "term", label: "SIGTERM", ends: true, planned: true, inject: signal(syscall.SIGTERM)},
	{Name: "kill", label: "SIGKILL", ends: true, victim: notTheController, inject: signal(syscall.SIGKILL)},
	{Name: "kill-controller", label: "SIGKILL, leading the controller too", ends: true, victim: theController, inject: signal(syscall.SIGKILL)},
	{Name: "freeze", label: "SIGSTOP", inject: signal(syscall.SIGSTOP), heal: signal(syscall.SIGCONT)},
	cut("cut", "Cut off both ways", (*network.Host).Inbound, (*network.Host).Outbound),
	cut("cut-in", "Cut off: receives nothing", (*network.Host).Inbound),
	cut("cut-out", "Cut off: sends nothing", (*network.Host).Outbound),
	{Name: "drop-data", label: "One data connection dropped", Cuts: true, creeping: true, aim: findDataConnection, inject: dropConnection, heal: mend},
	drill("hang-disk", "Disk hangs", "hang_disk"),
	drill("stall-arbiter", "Arbiter stuck", "stall_arbiter"),
	drill("panic-actor", "Actor panics", "panic_actor"),
	{Name: "kill-many", label: "SIGKILL, many partitions", ends: true, victim: leaderOfMost, inject: signal(syscall.SIGKILL)},
}

func signal(sig syscall.Signal) func(context.Context, *trial) error {
	return func(_ context.Context, t *trial) error { return t.victim.Signal(sig) }
}

func cut(name, label string, directions ...func(*network.Host) network.Traffic) Fault {
	inject := func(ctx context.Context, t *trial) error {
		var traffic []network.Traffic
		for _, direction := range directions {
			traffic = append(traffic, direction(t.victim.Host))
		}
		return t.victim.Host.Cut(ctx, traffic...)
	}
	return Fault{Name: name, label: label, Cuts: true, inject: inject, heal: mend}
}

func dropConnection(ctx context.Context, t *trial) error {
	return t.victim.Host.Cut(ctx, t.connection.Traffic()...)
}

func mend(ctx context.Context, t *trial) error { return t.victim.Host.Mend(ctx) }

func drill(name, label, fault string) Fault {
	inject := func(ctx context.Context, t *trial) error {
		// A node may rightly answer a drill by stopping.
		t.victim.AllowExit(true)
		err := system.PlaitFault(ctx, t.victim, fault, t.options.DrillTime)
		// A panic may take the node down before it has answered.
		if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
			return nil
		}
		return err
	}
	return Fault{Name: name, label: label, drill: true, creeping: true, inject: inject}
}
