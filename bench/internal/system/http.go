package system

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"time"
)

// The empty transport ignores proxy variables. Each request has a new connection, as an old one may
// be to a node that has since been killed.
var httpClient = &http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

// call sends a request to the node's HTTP port. It returns the reply's body even when the status
// is an error.
func (n *Node) call(ctx context.Context, method, path string, json []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://"+n.HTTPAddress+path, bytes.NewReader(json))
	if err != nil {
		return nil, err
	}
	if json != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	client := httpClient
	if own := n.credentials; own != nil {
		request.URL.Scheme = "https"
		request.SetBasicAuth(admin, own.password)
		client = &http.Client{Timeout: client.Timeout, Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: own.tls}}
	}
	reply, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err == nil && reply.StatusCode/100 != 2 {
		err = fmt.Errorf("%s %s: %s: %.300s", method, path, reply.Status, body)
	}
	return body, err
}
