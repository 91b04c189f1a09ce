// Package wire speaks the Kafka protocol to one node, with none of a client's caches, retries or
// back-off between the harness and the broker.
package wire

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const maxReplyBytes = 64 << 20

var formatter = kmsg.NewRequestFormatter(kmsg.FormatterClientID("plait-bench"))

// Conn carries one request at a time. It dials when it is first used, and again after a failure.
type Conn struct {
	Address string

	socket      net.Conn
	correlation int32
	buffer      []byte
}

// Request sends request at the version set in it, and waits for the reply until ctx ends.
func (c *Conn) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	if c.socket == nil {
		socket, err := new(net.Dialer).DialContext(ctx, "tcp", c.Address)
		if err != nil {
			return nil, err
		}
		c.socket = socket
	}
	socket := c.socket
	disarm := context.AfterFunc(ctx, func() { socket.Close() })
	reply, err := c.exchange(request)
	if !disarm() && err != nil {
		err = context.Cause(ctx)
	}
	if err != nil || ctx.Err() != nil {
		c.Close()
	}
	if err != nil {
		return nil, fmt.Errorf("%s to %s: %w", kmsg.NameForKey(request.Key()), c.Address, err)
	}
	return reply, nil
}

func (c *Conn) exchange(request kmsg.Request) (kmsg.Response, error) {
	c.correlation++
	c.buffer = formatter.AppendRequest(c.buffer[:0], request, c.correlation)
	if _, err := c.socket.Write(c.buffer); err != nil {
		return nil, err
	}
	var prefix [4]byte
	if _, err := io.ReadFull(c.socket, prefix[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(prefix[:])
	if size > maxReplyBytes {
		return nil, fmt.Errorf("a reply of %d bytes", size)
	}
	frame := kbin.Reader{Src: make([]byte, size)}
	if _, err := io.ReadFull(c.socket, frame.Src); err != nil {
		return nil, err
	}
	if got := frame.Int32(); got != c.correlation {
		return nil, fmt.Errorf("the reply to request %d, where %d was due", got, c.correlation)
	}
	if request.IsFlexible() {
		kmsg.SkipTags(&frame)
	}
	reply := request.ResponseKind()
	return reply, reply.ReadFrom(frame.Src)
}

// Close drops the connection.
func (c *Conn) Close() {
	if c.socket != nil {
		c.socket.Close()
		c.socket = nil
	}
}
