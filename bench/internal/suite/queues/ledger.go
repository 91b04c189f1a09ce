package queues

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"sync"
	"sync/atomic"
)

// idBytes at the front of a job number it within its lane.
const idBytes = 8

// ledger numbers one lane's jobs, counts each as finished only once, and holds producers back.
type ledger struct {
	issued, finished, repeats atomic.Int64
	// room has a token for each jobsAtOnce jobs that are unfinished.
	room chan struct{}

	mutex sync.Mutex
	seen  []uint64
}

func newLedger(backlog int) *ledger { return &ledger{room: make(chan struct{}, backlog/jobsAtOnce)} }

func idOf(job []byte) uint64 { return binary.BigEndian.Uint64(job) }

func (l *ledger) produce(ctx context.Context, q queue, lane, jobBytes int, stopping *atomic.Bool) error {
	write, err := q.producer(ctx, lane)
	if err != nil {
		return err
	}
	defer write(nil)
	jobs := make([][]byte, jobsAtOnce)
	for i := range jobs {
		jobs[i] = make([]byte, max(jobBytes, idBytes))
		rand.Read(jobs[i])
	}
	for err == nil {
		select {
		case l.room <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
		if stopping.Load() {
			return nil
		}
		first := uint64(l.issued.Add(jobsAtOnce) - jobsAtOnce)
		for i, job := range jobs {
			binary.BigEndian.PutUint64(job, first+uint64(i))
		}
		err = write(jobs)
	}
	return err
}

// finish counts a job that nobody issued as a repeat, so it cannot stand in for one that is lost.
func (l *ledger) finish(id uint64) {
	l.mutex.Lock()
	isNew := id < uint64(l.issued.Load())
	if word, bit := id/64, uint64(1)<<(id%64); isNew {
		for uint64(len(l.seen)) <= word {
			l.seen = append(l.seen, 0)
		}
		isNew = l.seen[word]&bit == 0
		l.seen[word] |= bit
	}
	l.mutex.Unlock()
	if !isNew {
		l.repeats.Add(1)
	} else if l.finished.Add(1)%jobsAtOnce == 0 {
		<-l.room
	}
}
