package clients

import (
	"bufio"
	"context"
	"embed"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"plait/bench/internal/peers"
	"plait/bench/internal/probe"
	"plait/bench/internal/process"
)

// Names lists the stock clients.
var Names = []string{"franz-go", "librdkafka", "java"}

//go:embed programs
var programs embed.FS

// producer writes a record every 5 ms, with nothing set but the brokers, and tells its tally of each
// outcome. Once stop is closed, it returns when nothing is in flight, or when ctx ends.
type producer func(ctx context.Context, brokers []string, topic string, t *tally, stop <-chan struct{}) error

// build compiles the named client's program, if it has one, in dir.
func build(ctx context.Context, name, dir string, cache peers.Cache) (producer, error) {
	if name == "franz-go" {
		return franzGo, nil
	}
	dir, err := os.MkdirTemp(dir, name+"-")
	if err != nil {
		return nil, err
	}
	if err := os.CopyFS(dir, programs); err != nil {
		return nil, err
	}
	if name == "java" {
		return buildJava(ctx, filepath.Join(dir, "programs"), cache)
	}
	return buildC(ctx, filepath.Join(dir, "programs"))
}

func buildJava(ctx context.Context, dir string, cache peers.Cache) (producer, error) {
	classPath, err := cache.KafkaClassPath(ctx)
	if err != nil {
		return nil, err
	}
	_, err = process.Run(ctx, "javac", "-proc:none", "-cp", classPath, filepath.Join(dir, "Producer.java"))
	return program("java", "-cp", dir+":"+classPath, "Producer"), err
}

func buildC(ctx context.Context, dir string) (producer, error) {
	libDir, err := process.Run(ctx, "pkg-config", "--variable=libdir", "rdkafka")
	if err != nil {
		return nil, err
	}
	includeDir, err := process.Run(ctx, "pkg-config", "--variable=includedir", "rdkafka")
	if err != nil {
		return nil, err
	}
	binary := filepath.Join(dir, "producer")
	_, err = process.Run(ctx, "cc", "-O2", "-o", binary, binary+".c", "-I"+includeDir, "-L"+libDir, "-Wl,-rpath,"+libDir, "-lrdkafka")
	return program(binary), err
}

func franzGo(ctx context.Context, brokers []string, topic string, t *tally, stop <-chan struct{}) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...))
	if err != nil {
		return err
	}
	defer client.Close()
	ticker := time.NewTicker(probe.Interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			client.Produce(ctx, &kgo.Record{Topic: topic, Value: []byte("probe")}, func(_ *kgo.Record, err error) {
				if err != nil {
					t.failed(err.Error())
				} else {
					t.delivered()
				}
			})
		case <-stop:
			return client.Flush(ctx)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// program runs one of the producers in the programs folder.
func program(argv ...string) producer {
	return func(ctx context.Context, brokers []string, topic string, t *tally, stop <-chan struct{}) error {
		cmd := exec.Command(argv[0], slices.Concat(argv[1:], []string{strings.Join(brokers, ","), topic})...)
		input, err := cmd.StdinPipe()
		if err != nil {
			return err
		}
		output, sink := io.Pipe()
		var complaints strings.Builder
		cmd.Stdout, cmd.Stderr = sink, &complaints
		running, err := process.Start(cmd)
		if err != nil {
			return err
		}
		go func() {
			select {
			case <-stop:
			case <-ctx.Done():
			}
			input.Close()
		}()
		go func() {
			_ = running.Wait(ctx) // It is killed either way.
			running.Kill()
			sink.Close()
		}()
		for lines := bufio.NewScanner(output); lines.Scan(); {
			switch word, rest, _ := strings.Cut(lines.Text(), " "); word {
			case "ok":
				t.delivered()
			case "error":
				t.failed(rest)
			case "version":
				t.version = rest
			}
		}
		output.Close()
		running.Kill()
		if ctx.Err() == nil && !cmd.ProcessState.Success() {
			return fmt.Errorf("%s: %.500s", running.Status(), complaints.String())
		}
		return context.Cause(ctx)
	}
}
