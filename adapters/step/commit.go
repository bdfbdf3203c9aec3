package step

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/marker"
)

// commit is the attempts to write one chunk.
type commit[T any] struct {
	writer  Writer[T]
	retrier *retrier
	chunk   Chunk[T]
	// doubt is set while an attempt's outcome is unknown. Until it is settled,
	// further attempts only read the checkpoint.
	doubt *unknownCommit
	// sent is set once a commit of ours may have reached the store. Until then,
	// a checkpoint that looks like ours is another run's.
	sent bool
}

// run returns what [retrier.try] does.
func (c *commit[T]) run(ctx context.Context) (bad, err error) {
	bad, err = c.retrier.try(ctx, c.attempt)
	switch {
	case c.doubt == nil:
		return bad, err
	case !c.writer.Atomic:
		// Running the step again would be as blind as repeating the write.
		return nil, retry.Permanent(err)
	case !errors.Is(err, ErrCommitUnknown):
		err = errors.Join(c.doubt, err)
	}
	return nil, err
}

func (c *commit[T]) attempt(ctx context.Context) error {
	if c.doubt != nil {
		if landed, err := c.settle(ctx); landed || err != nil {
			return err
		}
	}
	c.chunk.Checkpoint.Counts.Retried = *c.retrier.retried
	err := c.writer.Write(ctx, c.chunk)
	if !errors.Is(err, ErrCommitUnknown) {
		return err
	}
	if !errors.As(err, &c.doubt) {
		c.doubt = &unknownCommit{err}
	}
	if !c.writer.Atomic {
		return marker.Halt(marker.Unrepeatable, fatal{err})
	}
	cause := c.doubt.cause
	c.sent = c.sent || !errors.Is(cause, ErrCheckpointMoved)
	if landed, err := c.settle(ctx); landed || err != nil {
		return err
	}
	return cause // now known to be an ordinary failure
}

// settle reads the checkpoint back and reports whether the chunk is in it.
func (c *commit[T]) settle(ctx context.Context) (landed bool, err error) {
	// The end of the context is a common cause of the doubt.
	ctx, cancel := grace(ctx)
	defer cancel()
	stored, err := c.writer.Load(ctx)
	switch {
	case err != nil:
		return false, fatal{fmt.Errorf("%w; reading the checkpoint back: %w", c.doubt, err)}
	case c.sent && stored.samePlace(c.chunk.Checkpoint):
		c.doubt, c.chunk.Checkpoint = nil, stored
		return true, nil
	case stored.samePlace(c.chunk.Previous):
		c.doubt = nil
		return false, nil
	}
	c.doubt = nil
	return false, retry.Permanent(fatal{fmt.Errorf("%w to item %d of %q", ErrCheckpointMoved, stored.Counts.Read, stored.Input)})
}

// grace returns a short-lived context for settling the record of what was
// committed, which is worth doing even after ctx has ended.
func grace(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
}
