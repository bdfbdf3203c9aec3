// Command ownloop is a hand-written worker loop. It keeps each task's
// retry.State as JSON, as a database row would, and lets a template decide.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/synccontext"
)

// task is a row in the queue.
type task struct {
	name  string
	due   time.Time
	state []byte
}

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	template := &retry.Template{
		Policy:  policy.All(policy.Simple(3), policy.Timeout(time.Minute)),
		BackOff: backoff.Exponential(100*time.Millisecond, 2, time.Second),
	}
	var queue []task
	for _, name := range []string{"flaky", "invalid", "hopeless"} {
		queue = append(queue, task{name: name, state: []byte("{}")})
	}

	for len(queue) > 0 {
		slices.SortStableFunc(queue, func(a, b task) int { return a.due.Compare(b.due) })
		next := queue[0]
		select {
		case <-time.After(time.Until(next.due)):
		case <-ctx.Done():
			return ctx.Err()
		}
		queue = queue[1:]

		var state retry.State
		err := json.Unmarshal(next.state, &state)
		if err != nil {
			return err
		}
		d := template.Attempt(ctx, state, func(ctx context.Context) error { return work(ctx, next.name) })
		switch d.Action {
		case retry.Done:
			fmt.Fprintf(out, "%s: done\n", next.name)
		case retry.Stop:
			fmt.Fprintf(out, "%s: dead: %v\n", next.name, d.Err)
		case retry.Wait:
			if next.state, err = json.Marshal(d.State); err != nil {
				return err
			}
			next.due = time.Now().Add(d.Wait)
			queue = append(queue, next)
			fmt.Fprintf(out, "%s: again in %v, with %s\n", next.name, d.Wait, next.state)
		}
	}
	return nil
}

func work(ctx context.Context, name string) error {
	attempt, _ := synccontext.From(ctx)
	switch {
	case name == "invalid":
		return retry.Permanent(errors.New("no such account"))
	case name == "flaky" && attempt.Number() == 2:
		return nil
	}
	return errors.New("connection reset")
}
