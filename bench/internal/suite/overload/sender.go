package overload

import (
	"bufio"
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"plait/bench/internal/await"
)

const (
	// sendBufferBytes keeps the clients' backlog out of the kernel, whose memory the nodes share.
	sendBufferBytes = 128 << 10
	// shortestPause gathers an open loop's small requests into few writes.
	shortestPause = 50 * time.Millisecond
	// backloggedPause is for a sender with two pauses' worth of requests unanswered. The node has those
	// to read, and more writes would only take the cores that it shares with the client.
	backloggedPause = 250 * time.Millisecond
)

// pace waits until a sender may write, and returns how many requests.
type pace func(ctx context.Context, s *sender) (count int64, err error)

// closedLoop keeps depth requests unanswered.
func closedLoop(depth int) pace {
	return func(ctx context.Context, s *sender) (int64, error) {
		for {
			if room := int64(depth) - s.sent.Load() + s.settled.Load(); room > 0 {
				return room, nil
			}
			select {
			case <-s.answered:
			case <-ctx.Done():
				return 0, ctx.Err()
			}
		}
	}
}

// schedule says when each of a sender's requests is due, whatever has been answered.
type schedule struct {
	start     time.Time
	perSecond float64
}

func (p schedule) due(now time.Time) int64 {
	if now.Before(p.start) {
		return 0
	}
	return 1 + int64(now.Sub(p.start).Seconds()*p.perSecond)
}

func (p schedule) openLoop(ctx context.Context, s *sender) (int64, error) {
	for {
		sent := s.sent.Load()
		next := p.start.Add(time.Duration(float64(sent) / p.perSecond * float64(time.Second)))
		pause := shortestPause
		if float64(sent-s.settled.Load()) > 2*shortestPause.Seconds()*p.perSecond {
			pause = backloggedPause
		}
		if time.Since(next) < pause {
			if err := await.Sleep(ctx, max(time.Until(next), pause)); err != nil {
				return 0, err
			}
		}
		if count := p.due(time.Now()) - sent; count > 0 {
			return count, nil
		}
	}
}

// sender plays a partition's tape down one connection, and dials again if the node closes it.
type sender struct {
	workload
	tape      tape
	partition int32
	address   string
	// The nth request is variant firstVariant + n, so that a partition's senders differ.
	firstVariant int

	conn atomic.Pointer[net.TCPConn]
	// sent counts requests as their write begins, and settled those answered or given up.
	sent, settled           atomic.Int64
	acked, refused, dropped atomic.Int64
	answered                chan struct{}
	// receipts may be read once run has returned.
	receipts []receipt
}

func (s *sender) variant(n int64) int { return (s.firstVariant + int(n)) % s.variants }

// dial returns a connection that is reset when ctx ends, so that the node forgets its backlog.
func dial(ctx context.Context, address string) (*net.TCPConn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	tcp := conn.(*net.TCPConn)
	err = errors.Join(tcp.SetLinger(0), tcp.SetWriteBuffer(sendBufferBytes))
	context.AfterFunc(ctx, func() { tcp.Close() })
	return tcp, err
}

// run sends until ctx ends.
func (s *sender) run(ctx context.Context, next pace) error {
	for {
		if err := s.session(ctx, next); ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		s.settled.Store(s.sent.Load())
	}
}

func (s *sender) session(ctx context.Context, next pace) error {
	session, end := context.WithCancel(ctx)
	defer end()
	conn, err := dial(session, s.address)
	if err != nil {
		return err
	}
	s.conn.Store(conn)
	written := make(chan struct{})
	go func() {
		defer close(written)
		s.write(session, conn, next)
	}()
	wasRefused, err := s.read(conn)
	end()
	<-written
	if _, is := errors.AsType[unclear](err); is {
		return err
	}
	// An HTTP server that refuses a body without reading it has to close the connection.
	if !wasRefused && ctx.Err() == nil {
		s.dropped.Add(1)
	}
	return nil
}

// write ends with the connection, whose reader learns why.
func (s *sender) write(ctx context.Context, conn net.Conn, next pace) {
	for {
		count, err := next(ctx, s)
		if err != nil {
			return
		}
		requests := s.tape.from(s.variant(s.sent.Load()), int(count))
		s.sent.Add(int64(len(requests) / s.tape.requestBytes))
		if _, err := conn.Write(requests); err != nil {
			return
		}
	}
}

// read takes answers until the connection ends, and says whether the last was a refusal.
func (s *sender) read(conn net.Conn) (wasRefused bool, err error) {
	replies := bufio.NewReaderSize(conn, 32<<10)
	for {
		answer, err := s.protocol.answer(replies)
		if err != nil {
			return wasRefused, err
		}
		n := s.settled.Add(1) - 1
		if wasRefused = answer.refused; wasRefused {
			s.refused.Add(1)
		} else {
			s.acked.Add(1)
			s.receipts = append(s.receipts, receipt{answer.offset, int32(s.variant(n))})
		}
		if replies.Buffered() == 0 {
			select {
			case s.answered <- struct{}{}:
			default:
			}
		}
	}
}
