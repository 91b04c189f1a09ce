// Package probe writes to a cluster through every node at once, and measures the gaps between
// acknowledgements.
package probe

import (
	"fmt"
	"sync"
	"time"
)

// Gaps finds the longest time for which any one of several writers went unacknowledged.
type Gaps[Key comparable] struct {
	mutex   sync.Mutex
	writers map[Key]*history
	since   time.Time
	longest time.Duration
}

type history struct {
	acked time.Time
	// sent is when the newest of the acknowledged writes left.
	sent time.Time
}

// NewGaps follows the given writers, and ignores all others.
func NewGaps[Key comparable](keys ...Key) *Gaps[Key] {
	g := &Gaps[Key]{writers: make(map[Key]*history, len(keys))}
	for _, key := range keys {
		g.writers[key] = &history{}
	}
	return g
}

// Begin forgets the gaps that have ended. One that is open still counts in full, and a writer that
// has yet to write starts its first gap now.
func (g *Gaps[Key]) Begin(now time.Time) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.since, g.longest = now, 0
}

// Ack records the acknowledgement of a write.
func (g *Gaps[Key]) Ack(key Key, sent, now time.Time) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	h := g.writers[key]
	if h == nil {
		return
	}
	if now.After(h.acked) {
		g.longest = max(g.longest, g.open(h, now))
		h.acked = now
	}
	if sent.After(h.sent) {
		h.sent = sent
	}
}

func (g *Gaps[Key]) open(h *history, now time.Time) time.Duration {
	if h.acked.IsZero() {
		return now.Sub(g.since)
	}
	return now.Sub(h.acked)
}

// Behind returns up to limit writers that have no acknowledgement for a write sent after when.
func (g *Gaps[Key]) Behind(when time.Time, limit int) []Key {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	var behind []Key
	for key, h := range g.writers {
		if !h.sent.After(when) {
			if behind = append(behind, key); len(behind) == limit {
				break
			}
		}
	}
	return behind
}

// Served succeeds once every writer has an acknowledgement for a write sent after when. A reply
// that was already on its way does not show that the cluster has recovered.
func (g *Gaps[Key]) Served(when time.Time) error {
	if behind := g.Behind(when, 1); len(behind) > 0 {
		return fmt.Errorf("no write to %v is acknowledged", behind[0])
	}
	return nil
}

// Longest returns the longest gap that has ended since Begin.
func (g *Gaps[Key]) Longest() time.Duration {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	return g.longest
}
