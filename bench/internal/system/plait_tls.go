package system

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"plait/bench/internal/process"
)

const admin = "admin"

// securePlait is Plait as `plait secure` sets it up: TLS on every port, and clients that sign in.
// The harness's own Kafka connections do neither, so topics are managed over HTTP.
type securePlait struct {
	plait
	// making is held while a cluster's certificates are made, by the first node to need them.
	making *sync.Mutex
}

// credentials are how a client reaches a secured node.
type credentials struct {
	tls      *tls.Config
	password string
}

func findSecurePlait(ctx context.Context, binary string) (System, error) {
	system, err := findPlait(ctx, binary)
	system.Label, system.driver = "Plait with TLS and SCRAM", securePlait{plait{binary: binary}, new(sync.Mutex)}
	return system, err
}

func (p securePlait) configure(ctx context.Context, node *Node, all []*Node) ([]string, error) {
	p.making.Lock()
	defer p.making.Unlock()
	dir := filepath.Join(all[0].Dir, "secure")
	if _, err := os.Stat(dir); err != nil {
		command := []string{p.binary, "secure", "--dir", dir}
		for _, each := range all {
			host, _, _ := net.SplitHostPort(each.Address)
			command = append(command, host)
		}
		if _, err := process.Run(ctx, command...); err != nil {
			return nil, err
		}
	}
	ca, err := os.ReadFile(filepath.Join(dir, "ca.pem"))
	if err != nil {
		return nil, err
	}
	password, err := os.ReadFile(filepath.Join(dir, "admin.password"))
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	node.credentials = &credentials{&tls.Config{RootCAs: roots}, strings.TrimSpace(string(password))}
	command, err := p.plait.configure(ctx, node, all)
	return append(command, "--config", filepath.Join(dir, fmt.Sprintf("node%d", node.ID), "plait.toml")), err
}

func (securePlait) createTopic(ctx context.Context, node *Node, topic Topic) error {
	body, err := json.Marshal(map[string]any{"name": topic.Name, "partitions": topic.Partitions, "config": topic.Config})
	if err == nil {
		_, err = node.call(ctx, http.MethodPost, "/v1/topics", body)
	}
	return err
}

func (securePlait) deleteTopic(ctx context.Context, node *Node, topic Topic) error {
	_, err := node.call(ctx, http.MethodDelete, "/v1/topics/"+topic.Name, nil)
	return err
}

func (securePlait) leaders(ctx context.Context, node *Node, topics []Topic) (map[Partition]Leader, error) {
	leaders := map[Partition]Leader{}
	for _, topic := range topics {
		body, err := node.call(ctx, http.MethodGet, "/v1/topics/"+topic.Name+"?offsets=false", nil)
		if err != nil {
			return nil, err
		}
		var reply struct {
			Partitions []struct {
				Partition, Term int32
				Leader          *int
			}
		}
		if err := json.Unmarshal(body, &reply); err != nil {
			return nil, err
		}
		for _, p := range reply.Partitions {
			if p.Leader == nil {
				return nil, fmt.Errorf("node %d names no leader for %s/%d", node.ID, topic.Name, p.Partition)
			}
			leaders[Partition{Topic: topic.Name, Index: p.Partition}] = Leader{*p.Leader, p.Term}
		}
	}
	return leaders, nil
}

// SignIn returns what a franz-go client needs to be let in to the cluster.
func (c *Cluster) SignIn() []kgo.Opt {
	own := c.Nodes[0].credentials
	if own == nil {
		return nil
	}
	return []kgo.Opt{kgo.DialTLSConfig(own.tls), kgo.SASL(scram.Auth{User: admin, Pass: own.password}.AsSha256Mechanism())}
}
