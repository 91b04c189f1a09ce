// Package process runs child programs that never outlive the harness, and reads what they cost.
package process

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
)

// Process is a running or finished child.
type Process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// Start runs cmd in a process group of its own, so that Ctrl-C reaches only the harness, which
// then stops its children in order. The kernel kills the child if the harness dies first.
func Start(cmd *exec.Cmd) (*Process, error) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &Process{cmd: cmd, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // Status reports the outcome.
		close(p.exited)
	}()
	return p, nil
}

// PID is the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends sig to the process alone.
func (p *Process) Signal(sig syscall.Signal) error { return p.cmd.Process.Signal(sig) }

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Wait returns once the process has exited, or with an error when ctx ends.
func (p *Process) Wait(ctx context.Context) error {
	select {
	case <-p.exited:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Status says how an exited process ended.
func (p *Process) Status() string { return p.cmd.ProcessState.String() }

// Kill ends the process and whatever it started, and waits for it.
func (p *Process) Kill() {
	if p.Running() {
		_ = syscall.Kill(-p.PID(), syscall.SIGKILL) // It fails only if the group has just gone.
	}
	<-p.exited
}

// Run runs a short command to its end and returns its output, which an error also quotes.
func Run(ctx context.Context, argv ...string) (string, error) {
	var output bytes.Buffer
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr = &output, &output
	p, err := Start(cmd)
	if err != nil {
		return "", err
	}
	defer p.Kill()
	if err := p.Wait(ctx); err != nil {
		return "", err
	}
	text := strings.TrimSpace(output.String())
	if !cmd.ProcessState.Success() {
		return "", fmt.Errorf("%s: %s: %s", strings.Join(argv, " "), p.Status(), text)
	}
	return text, nil
}
