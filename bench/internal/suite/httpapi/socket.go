package httpapi

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
)

// socket is a bare connection with buffers that it reuses. It closes when its context ends.
type socket struct {
	net.Conn
	reader  *bufio.Reader
	out, in []byte
}

func dial(ctx context.Context, address string) (*socket, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	return &socket{Conn: conn, reader: bufio.NewReader(conn)}, nil
}

// head returns the start of a POST of so many bytes.
func (s *socket) head(path, contentType string, bodyBytes int) []byte {
	return fmt.Appendf(nil, "POST %s HTTP/1.1\r\nHost: %s\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n", path, s.RemoteAddr(), contentType, bodyBytes)
}

// post sends what is in out, and returns the body of a 200.
func (s *socket) post() ([]byte, error) {
	if _, err := s.Write(s.out); err != nil {
		return nil, err
	}
	line, err := s.reader.ReadSlice('\n')
	var refusal string
	if !bytes.HasPrefix(line, []byte("HTTP/1.1 200")) {
		refusal = string(bytes.TrimSpace(line))
	}
	const lengthField = "content-length:"
	var length int
	for err == nil && len(line) > len("\r\n") {
		line, err = s.reader.ReadSlice('\n')
		if err == nil && len(line) > len(lengthField) && bytes.EqualFold(line[:len(lengthField)], []byte(lengthField)) {
			length, err = strconv.Atoi(string(bytes.TrimSpace(line[len(lengthField):])))
		}
	}
	if err != nil {
		return nil, err
	}
	body, err := s.take(length)
	if err == nil && refusal != "" {
		err = fmt.Errorf("%s: %.300s", refusal, body)
	}
	return body, err
}

// take reads exactly length bytes, which last until the next call.
func (s *socket) take(length int) ([]byte, error) {
	if length < 0 {
		return nil, fmt.Errorf("a reply of %d bytes", length)
	}
	s.in = slices.Grow(s.in[:0], length)[:length]
	_, err := io.ReadFull(s.reader, s.in)
	return s.in, err
}

// number finds the whole number after a field such as `"offset":`, without parsing the JSON.
func number(json []byte, field string) (int64, error) {
	_, rest, _ := bytes.Cut(json, []byte(field))
	end := bytes.IndexAny(rest, ",}")
	if end < 0 {
		return 0, fmt.Errorf("no %s in %.300s", field, json)
	}
	return strconv.ParseInt(string(bytes.TrimSpace(rest[:end])), 10, 64)
}

// eachLine visits the lines of a stream, without their ends.
func eachLine(stream io.Reader, visit func(line []byte) error) error {
	const longest = 1 << 20
	lines := bufio.NewScanner(stream)
	lines.Buffer(make([]byte, longest), longest)
	for lines.Scan() {
		if err := visit(lines.Bytes()); err != nil {
			return err
		}
	}
	return lines.Err()
}
