// Package asynqrecipe shows a template driving Asynq. Copy it. It lives here to
// keep Asynq out of the other modules.
package asynqrecipe

import (
	"context"
	"errors"
	"time"

	"github.com/hibiken/asynq"

	"github.com/retry/retry"
)

type again struct{ retry.Decision }

func (a again) Error() string { return a.Err.Error() }

// Work runs one attempt at a task. Call it from your handler.
func Work(ctx context.Context, t *retry.Template, op func(context.Context) error) error {
	failed, _ := asynq.GetRetryCount(ctx)
	switch d := t.Attempt(ctx, retry.State{Attempts: failed}, op); d.Action {
	case retry.Wait:
		return again{d}
	case retry.Stop:
		return errors.Join(d.Err, asynq.SkipRetry)
	}
	return nil
}

// Delay is the server's RetryDelayFunc.
func Delay(n int, err error, task *asynq.Task) time.Duration {
	if a, ok := errors.AsType[again](err); ok {
		return a.Wait
	}
	return asynq.DefaultRetryDelayFunc(n, err, task)
}

// IsFailure is the server's IsFailure: a snooze or a postponement is none.
func IsFailure(err error) bool {
	a, ok := errors.AsType[again](err)
	return err != nil && (!ok || a.Reason == "" && !a.State.Snoozed)
}
