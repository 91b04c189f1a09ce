package httpapi

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"plait/bench/internal/bulk"
	"plait/bench/internal/process"
)

const pipeBytes = 1 << 20

var seed = maphash.MakeSeed()

// digest stands for a set of lines in any order, since the CLI chooses their partitions.
type digest struct {
	lines int64
	sum   uint64
}

func (d *digest) add(line []byte) {
	d.lines++
	d.sum += maphash.Bytes(seed, line)
}

// cli runs Plait's own commands on a file of lines.
type cli struct {
	binary  string
	path    string
	written digest
	cpu     time.Duration
}

func (c *cli) writeFile(j bulk.Job) error {
	c.path = filepath.Join(j.Cluster.Dir, "lines.txt")
	file, err := os.Create(c.path)
	if err != nil {
		return err
	}
	// A buffered writer keeps its first error for Flush.
	lines := bufio.NewWriterSize(file, pipeBytes)
	for partition := range int32(j.Topic.Partitions) {
		for offset := range j.PerPartition {
			value := j.Records.Value(partition, offset)
			c.written.add(value)
			lines.Write(value)
			lines.WriteByte('\n')
		}
	}
	return cmp.Or(lines.Flush(), file.Close())
}

func (c *cli) produce(j bulk.Job, ctx context.Context) error {
	file, err := os.Open(c.path)
	if err != nil {
		return err
	}
	defer file.Close()
	cmd := c.command(j, "produce")
	cmd.Stdin = file
	return c.run(ctx, cmd)
}

func (c *cli) consume(j bulk.Job, ctx context.Context) error {
	output, sink, err := os.Pipe()
	if err != nil {
		return err
	}
	// The harness then wakes less often. Where it is refused, the pipe still works.
	_, _ = unix.FcntlInt(sink.Fd(), unix.F_SETPIPE_SZ, pipeBytes)
	var read digest
	done := make(chan error, 1)
	go func() {
		defer output.Close()
		done <- eachLine(output, func(line []byte) error {
			read.add(line)
			return nil
		})
	}()
	cmd := c.command(j, "consume", "-e")
	cmd.Stdout = sink
	err = c.run(ctx, cmd)
	sink.Close()
	if err = cmp.Or(<-done, err); err == nil && read != c.written {
		err = fmt.Errorf("the %d lines that were read are not the %d that were written", read.lines, c.written.lines)
	}
	return err
}

func (c *cli) command(j bulk.Job, verb string, flags ...string) *exec.Cmd {
	var urls []string
	for _, node := range j.Cluster.Nodes {
		urls = append(urls, "http://"+node.HTTPAddress)
	}
	return exec.Command(c.binary, append([]string{verb, j.Topic.Name, "--url", strings.Join(urls, ",")}, flags...)...)
}

func (c *cli) run(ctx context.Context, cmd *exec.Cmd) error {
	var complaint bytes.Buffer
	cmd.Stderr = &complaint
	running, err := process.Start(cmd)
	if err != nil {
		return err
	}
	defer running.Kill()
	if err := running.Wait(ctx); err != nil {
		return err
	}
	c.cpu += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	if !cmd.ProcessState.Success() {
		return fmt.Errorf("plait %s: %s: %.300s", cmd.Args[1], running.Status(), complaint.Bytes())
	}
	return nil
}
