package failover

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"plait/bench/internal/await"
	"plait/bench/internal/system"
)

const burstBytes = 256 << 10

// findDataConnection writes a burst of records to the victim, and picks the connection that carries
// the most to another node. That finds the replication path of any system, whatever its protocol.
func findDataConnection(ctx context.Context, t *trial) error {
	before, err := t.victim.Host.BytesSent(ctx)
	if err != nil {
		return err
	}
	writer := t.cluster.Writer(t.victim, t.options.GiveUp, func(system.Partition, time.Time) {})
	defer writer.Close()
	burst := make([]byte, burstBytes)
	rand.Read(burst) // NATS compresses what it sends to its peers.
	writer.Write(ctx, t.watched[:1], burst)
	return await.Until(ctx, t.options.GiveUp, func(ctx context.Context) error {
		after, err := t.victim.Host.BytesSent(ctx)
		if err != nil {
			return err
		}
		var most int64
		for connection, sent := range after {
			toPeer := slices.ContainsFunc(t.cluster.Nodes, func(node *system.Node) bool {
				return node != t.victim && node.Host.IP == connection.Remote.Addr().String()
			})
			if grown := sent - before[connection]; toPeer && grown > most {
				t.connection, most = connection, grown
			}
		}
		if most < burstBytes {
			return fmt.Errorf("no connection from node %d carried the %d bytes written to it", t.victim.ID, burstBytes)
		}
		return nil
	})
}
