package network

import (
	"context"
	"net/netip"
	"strconv"
	"strings"

	"plait/bench/internal/process"
)

// Connection is a TCP connection, as one end sees it.
type Connection struct{ Local, Remote netip.AddrPort }

// BytesSent returns how much the host has delivered on each of its open connections.
func (h *Host) BytesSent(ctx context.Context) (map[Connection]int64, error) {
	listing, err := process.Run(ctx, h.Command("ss", "-HOtin", "state", "established")...)
	return parseBytesSent(listing), err
}

func parseBytesSent(listing string) map[Connection]int64 {
	sent := map[Connection]int64{}
	for line := range strings.Lines(listing) {
		var ends []netip.AddrPort
		var bytes int64
		for _, field := range strings.Fields(line) {
			if end, err := netip.ParseAddrPort(field); err == nil {
				// The JVM speaks IPv4 through IPv6 sockets.
				ends = append(ends, netip.AddrPortFrom(end.Addr().Unmap(), end.Port()))
			} else if count, ok := strings.CutPrefix(field, "bytes_acked:"); ok {
				bytes, _ = strconv.ParseInt(count, 10, 64)
			}
		}
		if len(ends) == 2 {
			sent[Connection{ends[0], ends[1]}] = bytes
		}
	}
	return sent
}
