package network

import (
	"context"
	"errors"
	"fmt"

	"plait/bench/internal/process"
)

// Traffic selects packets, in the words of nftables.
type Traffic string

// Inbound is what other hosts send to h.
func (h *Host) Inbound() Traffic { return Traffic("ip daddr " + h.IP) }

// Outbound is what h sends to other hosts.
func (h *Host) Outbound() Traffic { return Traffic("ip saddr " + h.IP) }

// Traffic is both directions of the connection.
func (c Connection) Traffic() []Traffic {
	const form = "ip saddr %s tcp sport %d ip daddr %s tcp dport %d"
	return []Traffic{
		Traffic(fmt.Sprintf(form, c.Local.Addr(), c.Local.Port(), c.Remote.Addr(), c.Remote.Port())),
		Traffic(fmt.Sprintf(form, c.Remote.Addr(), c.Remote.Port(), c.Local.Addr(), c.Local.Port())),
	}
}

// Cut silently drops traffic until Mend. Only packets routed between hosts are affected, so the
// harness's clients still reach every node.
func (h *Host) Cut(ctx context.Context, traffic ...Traffic) error {
	if h.keeper == nil {
		return errors.New("a node on loopback cannot be cut off")
	}
	script := fmt.Sprintf("add table ip %[1]s; add chain ip %[1]s cut { type filter hook forward priority 0; }", h.link)
	for _, match := range traffic {
		script += fmt.Sprintf("; add rule ip %s cut %s drop", h.link, match)
	}
	_, err := process.Run(ctx, "nft", script)
	return err
}

// Mend undoes Cut.
func (h *Host) Mend(ctx context.Context) error {
	_, err := process.Run(ctx, "nft", "delete", "table", "ip", h.link)
	return err
}
