package amqptest

import (
	"bytes"
	"io"
	"os/exec"
)

// leash runs a command until its own input closes, which happens when this
// process ends in any way, SIGKILL included. It keeps no hold on the output, so
// the end of that is the end of the command.
const leash = `trap '' INT HUP
"$@" </dev/null 2>&1 &
child=$!
exec >/dev/null 2>&1
read -r _
kill -9 $child
wait $child`

type child struct {
	cmd    *exec.Cmd
	leash  io.Closer
	exited chan struct{}
	output bytes.Buffer // readable once exited is closed
}

func spawn(env []string, dir string, args ...string) (_ *child, err error) {
	c := &child{cmd: exec.Command("sh", append([]string{"-c", leash, "sh"}, args...)...), exited: make(chan struct{})}
	c.cmd.Env, c.cmd.Dir = env, dir
	if c.leash, err = c.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	output, err := c.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := c.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		defer close(c.exited)
		_, _ = c.output.ReadFrom(output) // an error is the pipe closing
	}()
	return c, nil
}

func (c *child) kill() {
	if c == nil {
		return
	}
	c.leash.Close()
	_ = c.cmd.Wait() // it reports the kill
	<-c.exited
}
