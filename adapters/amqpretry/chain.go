package amqpretry

import (
	"context"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/marker"
)

// Chain makes a handler of two links. The first turns the message into a value,
// and the last takes it. For more links, join them with [Then]. An error ends
// the chain, and a retry runs it from the start.
func Chain[T any](first func(context.Context, *Message) (T, error), last func(context.Context, T) error) Handler {
	return func(ctx context.Context, m *Message) error {
		value, err := first(ctx, m)
		if err != nil {
			return err
		}
		return last(ctx, value)
	}
}

// Then joins two links into one, which passes the result of first to next.
func Then[In, Mid, Out any](
	first func(context.Context, In) (Mid, error), next func(context.Context, Mid) (Out, error),
) func(context.Context, In) (Out, error) {
	return func(ctx context.Context, in In) (out Out, err error) {
		mid, err := first(ctx, in)
		if err != nil {
			return out, err
		}
		return next(ctx, mid)
	}
}

// NoRetry marks all of a link's errors as permanent, as suits one that decodes
// or validates. A snooze or a panic is not an error, and is left as it is.
func NoRetry[In, Out any](link func(context.Context, In) (Out, error)) func(context.Context, In) (Out, error) {
	return func(ctx context.Context, in In) (Out, error) {
		out, err := link(ctx, in)
		return out, permanent(err)
	}
}

// NoRetryLast is [NoRetry] for the last link, or for a whole handler.
func NoRetryLast[In any](last func(context.Context, In) error) func(context.Context, In) error {
	return func(ctx context.Context, in In) error { return permanent(last(ctx, in)) }
}

func permanent(err error) error {
	if marker.Of(err).Kind == marker.Snooze {
		return err
	}
	return retry.Permanent(err)
}
