package listener

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/retry/retry"
)

// Counts is what a [Counter] has seen.
type Counts struct {
	// Executions counts the executions that opened: in a queue, the deliveries.
	Executions int64
	// Successes counts the attempts that succeeded.
	Successes int64
	// Failures counts the attempts that failed.
	Failures int64
	// Retries counts the failures after which another attempt was planned.
	Retries int64
	// Snoozes counts the runs that snoozed.
	Snoozes int64
	// Postponements counts the deliveries put off with no attempt spent.
	Postponements int64
	// Panics counts the executions that ended in a panic, and the failures that
	// were a [retry.PanicError].
	Panics int64
	// GiveUps counts the executions that stopped, by reason.
	GiveUps map[retry.Reason]int64
	// Waited sums the waits planned after failures and snoozes.
	Waited time.Duration
}

// A Counter counts what the templates that it listens to do. The zero value is
// ready to use. It is safe for concurrent use, and must not be copied.
type Counter struct {
	mu     sync.Mutex
	counts Counts
}

// Counts returns a consistent copy of the counts so far.
func (c *Counter) Counts() Counts {
	c.mu.Lock()
	defer c.mu.Unlock()
	counts := c.counts
	counts.GiveUps = maps.Clone(counts.GiveUps)
	return counts
}

// Listener returns a listener that feeds c.
func (c *Counter) Listener() retry.Listener {
	return retry.Listener{
		OnOpen: func(context.Context, retry.Event) error {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.counts.Executions++
			return nil
		},
		OnError: c.failed,
		OnClose: c.closed,
	}
}

func (c *Counter) failed(_ context.Context, e retry.Event) {
	d := e.Decision
	if d.Action == retry.Wait && d.Reason != "" {
		return // a postponement, which closed counts
	}
	_, panicked := errors.AsType[*retry.PanicError](e.Err)
	c.mu.Lock()
	defer c.mu.Unlock()
	if panicked {
		c.counts.Panics++
	}
	c.counts.Waited += d.Wait
	if d.State.Snoozed {
		c.counts.Snoozes++
		return
	}
	c.counts.Failures++
	if d.Action == retry.Wait {
		c.counts.Retries++
	}
}

func (c *Counter) closed(_ context.Context, e retry.Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch d := e.Decision; {
	case e.Panicked:
		c.counts.Panics++
	case d.Action == retry.Done:
		c.counts.Successes++
	case d.Action == retry.Stop:
		if c.counts.GiveUps == nil {
			c.counts.GiveUps = map[retry.Reason]int64{}
		}
		c.counts.GiveUps[d.Reason]++
	case d.Reason != "":
		c.counts.Postponements++
	}
}
