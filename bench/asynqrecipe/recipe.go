// Package asynqrecipe shows a template driving Asynq. Copy it. It lives here to
// keep Asynq out of the other modules.
package asynqrecipe

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/hibiken/asynq"

	"github.com/retry/retry"
)

// Work runs one attempt at a task. Call it from your handler.
func Work(ctx context.Context, t *retry.Template, op func(context.Context) error) error {
	failed, _ := asynq.GetRetryCount(ctx)
	d := t.Attempt(ctx, retry.State{Attempts: failed}, op)
	if d.Action == retry.Stop {
		return errors.Join(d.Err, asynq.SkipRetry)
	}
	return d.Marked()
}

// Delay is the server's RetryDelayFunc.
func Delay(n int, err error, task *asynq.Task) time.Duration {
	return cmp.Or(retry.MarkerOf(err).Wait, asynq.DefaultRetryDelayFunc(n, err, task))
}

// IsFailure is the server's IsFailure: a snooze or a postponement is none.
func IsFailure(err error) bool { return err != nil && !retry.MarkerOf(err).Snooze }
