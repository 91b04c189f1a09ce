// Package peers fetches the systems that Plait is measured beside, once for each user.
package peers

import (
	"context"
	"crypto/sha256"
	"encoding/xml"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"plait/bench/internal/process"
)

// NATSVersion is the release of nats-server that is measured.
const NATSVersion = "v2.15.3"

// RabbitMQVersion is the release of RabbitMQ that is measured.
const RabbitMQVersion = "4.2.5"

// Cache is the folder that holds the peers.
type Cache struct {
	Dir string
	// POM is the text of the Maven file that names Kafka's jars.
	POM []byte
}

// KafkaVersion returns the release that the POM names.
func (c Cache) KafkaVersion() (string, error) {
	var pom struct {
		Version string `xml:"properties>kafka.version"`
	}
	err := xml.Unmarshal(c.POM, &pom)
	return pom.Version, err
}

// KafkaClassPath returns the class path of Kafka's broker, client and tools.
func (c Cache) KafkaClassPath(ctx context.Context) (string, error) {
	version, err := c.KafkaVersion()
	if err != nil {
		return "", err
	}
	digest := sha256.Sum256(c.POM)
	dir, err := c.once(fmt.Sprintf("kafka-%s-%x", version, digest[:4]), func(dir string) error {
		pom := filepath.Join(dir, "pom.xml")
		if err := os.WriteFile(pom, c.POM, 0o644); err != nil {
			return err
		}
		_, err := process.Run(ctx, "mvn", "--batch-mode", "--quiet", "--file", pom,
			"dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory="+dir)
		return err
	})
	return filepath.Join(dir, "*"), err
}

// NATSServer returns the path of nats-server.
func (c Cache) NATSServer(ctx context.Context) (string, error) {
	dir, err := c.once("nats-server-"+NATSVersion, func(dir string) error {
		_, err := process.Run(ctx, "env", "GOBIN="+dir, "go", "install", "github.com/nats-io/nats-server/v2@"+NATSVersion)
		return err
	})
	return filepath.Join(dir, "nats-server"), err
}

// RabbitMQ returns the folder that holds conda-forge's RabbitMQ and its Erlang. They cannot be moved
// once they are installed.
func (c Cache) RabbitMQ(ctx context.Context) (string, error) {
	dir := filepath.Join(c.Dir, "rabbitmq-"+RabbitMQVersion)
	if done, _ := filepath.Glob(filepath.Join(dir, "conda-meta/rabbitmq-server-*.json")); len(done) > 0 {
		return dir, nil
	}
	log.Printf("fetching RabbitMQ into %s", dir)
	_, err := process.Run(ctx, "micromamba", "create", "--quiet", "--yes", "--prefix", dir,
		"--override-channels", "-c", "conda-forge", "rabbitmq-server="+RabbitMQVersion)
	if err != nil {
		err = fmt.Errorf("fetching RabbitMQ, which needs micromamba: %w", err)
	}
	return dir, err
}

// once fills a folder of the cache unless it is there. The folder appears whole or not at all.
func (c Cache) once(name string, fill func(dir string) error) (string, error) {
	dir := filepath.Join(c.Dir, name)
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	log.Printf("fetching %s into %s", name, c.Dir)
	if err := os.MkdirAll(c.Dir, 0o755); err != nil {
		return "", err
	}
	partial, err := os.MkdirTemp(c.Dir, "partial-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(partial)
	if err := fill(partial); err != nil {
		return "", fmt.Errorf("fetching %s: %w", name, err)
	}
	return dir, os.Rename(partial, dir)
}
