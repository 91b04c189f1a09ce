package overload

import (
	"context"
	"log"
	"time"

	"plait/bench/internal/await"
	"plait/bench/internal/load"
	"plait/bench/internal/system"
)

const (
	// ramp is how long a closed loop runs before it is timed.
	ramp = 250 * time.Millisecond
	// floodRamp lets the sockets fill. Until then the kernel is taking fresh memory for them, which a
	// virtual machine's host is slow to give.
	floodRamp = 2500 * time.Millisecond
	// blockedBytes is how much a node must have left unread in a socket for that to count as blocked.
	blockedBytes = 32 << 10
	// greedyReads is how many requests each consumer that never reads sends.
	greedyReads = 8
	patience    = time.Minute
)

// trial is one workload on one cluster.
type trial struct {
	Options
	workload
	cluster *system.Cluster
	topic   system.Topic
	leaders map[system.Partition]system.Leader
	tapes   [partitions]tape
	ledger  ledger
}

func (t *trial) measure(ctx context.Context, r *result) (err error) {
	if t.topic, err = t.cluster.CreateTopic(ctx, partitions); err != nil {
		return err
	}
	if t.leaders, err = t.cluster.Leaders(ctx, t.topic); err != nil {
		return err
	}
	t.ledger.values = load.NewTextRecords(t.recordBytes)
	for partition := range int32(partitions) {
		t.tapes[partition] = t.tape(t.topic.Name, partition, t.ledger.values)
	}
	elections, err := t.elections(ctx)
	if err != nil {
		return err
	}
	empty, err := t.cluster.Usage()
	if err != nil {
		return err
	}
	if err := t.strain(ctx, r); err != nil {
		return err
	}

	ctx, cancel := await.Within(ctx, patience)
	defer cancel()
	leaders, err := t.cluster.Leaders(ctx, t.topic)
	if err != nil {
		return err
	}
	for partition, leader := range leaders {
		r.EpochsPassed += int(leader.Epoch - t.leaders[partition].Epoch)
	}
	if err := t.ledger.readBack(ctx, t.cluster, t.topic.Name, leaders); err != nil {
		return err
	}
	r.Records, r.Missing = t.ledger.records, t.ledger.missing()
	if r.Elections, err = t.elections(ctx); err != nil {
		return err
	}
	r.Elections -= elections
	usages, err := t.cluster.Usage()
	for i, usage := range usages {
		r.EmptyBytes, r.PeakBytes = max(r.EmptyBytes, empty[i].ResidentBytes), append(r.PeakBytes, usage.PeakResidentBytes)
	}
	return err
}

// strain times the best closed loop on both sides of the overload, since a disk's speed drifts.
func (t *trial) strain(ctx context.Context, r *result) (err error) {
	var best window
	var most float64
	for _, w := range t.windows {
		rate, err := t.carry(ctx, w, t.Time/6)
		if err != nil {
			return err
		}
		log.Printf("%s: %d connections, %d deep, carry %.0f requests a second", t.label, w.connections, w.depth, rate)
		if rate > most {
			best, most = w, rate
		}
	}
	if r.Before, err = t.carry(ctx, best, t.Time/2); err != nil {
		return err
	}
	r.Offered = 2 * max(most, r.Before)
	log.Printf("%s: offering %.0f", t.label, r.Offered)
	if err := t.flood(ctx, r); err != nil {
		return err
	}
	// The nodes still have to write what they had read, which no window would count.
	if err := await.Sleep(ctx, 2*ramp); err != nil {
		return err
	}
	r.After, err = t.carry(ctx, best, t.Time/2)
	return err
}

// carry returns the requests a second that a closed loop gets acknowledged.
func (t *trial) carry(ctx context.Context, w window, span time.Duration) (rate float64, err error) {
	paceOf := func(int) pace { return closedLoop(w.depth) }
	err = t.send(ctx, w.connections, paceOf, func(ctx context.Context, senders []*sender) error {
		rate, err = ackRate(ctx, senders, ramp, span)
		return err
	})
	return rate, err
}

// flood offers r.Offered on a schedule, first alone and then beside consumers that never read.
func (t *trial) flood(ctx context.Context, r *result) error {
	start, each := time.Now(), r.Offered/float64(t.Connections)
	stagger := max(shortestPause, time.Duration(float64(time.Second)/each)) / time.Duration(t.Connections)
	plan := func(n int) schedule { return schedule{start.Add(stagger * time.Duration(n)), each} }
	paceOf := func(n int) pace { return plan(n).openLoop }
	return t.send(ctx, t.Connections, paceOf, func(ctx context.Context, senders []*sender) (err error) {
		if r.Carried, err = ackRate(ctx, senders, floodRamp, t.Time); err != nil {
			return err
		}
		if err := t.askAndNeverRead(ctx); err != nil {
			return err
		}
		if r.WithConsumers, err = ackRate(ctx, senders, 0, t.Time/2); err != nil {
			return err
		}
		now := time.Now()
		unread, err := readUnread()
		for n, s := range senders {
			due := plan(n).due(now)
			r.Due, r.Refused, r.Dropped = r.Due+due, r.Refused+s.refused.Load(), r.Dropped+s.dropped.Load()
			if unread.of(s.conn.Load()) >= blockedBytes {
				r.Blocked++
			} else {
				r.Late += max(0, due-s.sent.Load())
			}
		}
		return err
	})
}

// askAndNeverRead opens consumers that last until ctx ends, or a node closes them.
func (t *trial) askAndNeverRead(ctx context.Context) error {
	for n := range t.Consumers {
		partition, address := t.place(n)
		conn, err := dial(ctx, address)
		if err != nil {
			return err
		}
		for range greedyReads {
			if _, err := conn.Write(t.protocol.greedyRead(t.topic.Name, partition)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *trial) place(n int) (partition int32, address string) {
	partition = int32(n % partitions)
	return partition, t.protocol.address(t.cluster, n, t.leaders[system.Partition{Topic: t.topic.Name, Index: partition}])
}

// send runs senders for as long as watch does, and enters what was acknowledged in the ledger.
func (t *trial) send(ctx context.Context, connections int, paceOf func(n int) pace, watch func(context.Context, []*sender) error) error {
	senders := make([]*sender, connections)
	for n := range senders {
		partition, address := t.place(n)
		senders[n] = &sender{
			workload: t.workload, tape: t.tapes[partition], partition: partition, address: address,
			firstVariant: n / partitions, answered: make(chan struct{}, 1),
		}
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	err := await.Each(ctx, connections+1, func(ctx context.Context, n int) error {
		if n < connections {
			return senders[n].run(ctx, paceOf(n))
		}
		defer stop()
		return watch(ctx, senders)
	})
	if err != nil {
		return err
	}
	for _, s := range senders {
		for _, receipt := range s.receipts {
			if err := t.ledger.enter(s.partition, receipt, t.records); err != nil {
				return err
			}
		}
	}
	return nil
}

func ackRate(ctx context.Context, senders []*sender, untimed, span time.Duration) (float64, error) {
	var acked [2]int64
	var at [2]time.Time
	for i, pause := range []time.Duration{untimed, span} {
		if err := await.Sleep(ctx, pause); err != nil {
			return 0, err
		}
		at[i] = time.Now()
		for _, s := range senders {
			acked[i] += s.acked.Load()
		}
	}
	return float64(acked[1]-acked[0]) / at[1].Sub(at[0]).Seconds(), nil
}

func (t *trial) elections(ctx context.Context) (total int, err error) {
	for _, node := range t.cluster.Nodes {
		won, err := system.PlaitMetric(ctx, node, "plait_elections_total")
		if err != nil {
			return 0, err
		}
		total += int(won)
	}
	return total, nil
}
