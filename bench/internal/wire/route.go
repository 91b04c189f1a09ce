package wire

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"plait/bench/internal/await"
)

// routePatience is how long one request may take, with its retries.
const routePatience = 30 * time.Second

var errMisshapen = errors.New("the reply does not answer what was asked")

// Route is a connection that follows a leader or a coordinator from node to node.
type Route struct {
	conn    Conn
	brokers []string
	locate  func(ctx context.Context, broker string) (address string, err error)
}

// ToLeader returns a route to the partition's leader. The caller must close it.
func ToLeader(brokers []string, partition Partition) *Route {
	return &Route{brokers: brokers, locate: func(ctx context.Context, broker string) (string, error) {
		metadata, err := Metadata(ctx, broker, partition.Topic)
		if err != nil {
			return "", err
		}
		for _, topic := range metadata.Topics {
			for _, p := range topic.Partitions {
				for _, node := range metadata.Brokers {
					if p.Partition == partition.Index && node.NodeID == p.Leader {
						return address(node.Host, node.Port), nil
					}
				}
			}
		}
		return "", kerr.LeaderNotAvailable
	}}
}

func address(host string, port int32) string { return net.JoinHostPort(host, strconv.Itoa(int(port))) }

// Do repeats try for as long as the broker's answer is one to retry. Any other failure is final,
// a broken connection included: no node is down while a route is in use.
func (r *Route) Do(ctx context.Context, try func(context.Context, *Conn) error) error {
	return await.Until(ctx, routePatience, func(ctx context.Context) (err error) {
		if r.conn.Address == "" {
			r.conn.Address, err = r.locate(ctx, r.brokers[rand.IntN(len(r.brokers))])
		}
		if err == nil {
			err = try(ctx, &r.conn)
		}
		if err == nil {
			return nil
		}
		r.Close()
		if !kerr.IsRetriable(err) && ctx.Err() == nil {
			return fmt.Errorf("%w: %w", await.ErrHopeless, err)
		}
		return err
	})
}

// Close drops the connection. The next use finds the node afresh.
func (r *Route) Close() {
	r.conn.Close()
	r.conn.Address = ""
}
