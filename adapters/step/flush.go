package step

import (
	"context"
	"errors"
	"fmt"
)

// flush writes the chunk. If it is the last, the step is then marked finished.
func (r *run[In, Out]) flush(ctx context.Context, last bool) error {
	if len(r.outputs) > 0 {
		if err := r.isolate(ctx, 0, len(r.outputs), last); err != nil {
			return err
		}
		r.outputs, r.places = r.outputs[:0], r.places[:0]
	}
	if !last || r.committed.Finished {
		return nil
	}
	final := r.finalCheckpoint(0)
	if err := r.save(ctx, final); err != nil {
		return err
	}
	r.advance(final)
	return nil
}

// isolate writes outputs[from:to], halving it around skippable failures. Left
// goes before right, so what is committed is always a prefix of the input. An
// item is skipped only when it has failed alone, since an error may come from
// two items together.
func (r *run[In, Out]) isolate(ctx context.Context, from, to int, last bool) error {
	chunk := Chunk[Out]{Items: r.outputs[from:to:to], Previous: r.committed}
	if last && to == len(r.outputs) {
		chunk.Checkpoint = r.finalCheckpoint(to - from)
	} else {
		chunk.Checkpoint = r.checkpointAt(r.places[to-1], to-from)
	}

	c := commit[Out]{writer: r.step.Writer, retrier: r.writes, chunk: chunk}
	bad, err := c.run(ctx)
	switch {
	case err == nil:
		return r.afterWrite(ctx, c.chunk)
	case bad == nil, r.step.Skip.NoIsolation && r.chunkSize > 1:
		return fmt.Errorf("writing items %d to %d: %w", r.places[from].read, r.places[to-1].read, err)
	case to-from == 1:
		p := r.places[from]
		if err := r.skip(ctx, Skipped[In, Out]{Stage: Writing, Position: p.read, Item: p.item, Output: r.outputs[from], Err: bad}); err != nil {
			return err
		}
		r.writeSkips++
		return nil
	}
	middle := from + (to-from)/2
	if err := r.isolate(ctx, from, middle, last); err != nil {
		return err
	}
	return r.isolate(ctx, middle, to, last)
}

// checkpointAt returns the checkpoint that holds once n more items, the last
// of them at p, are committed.
func (r *run[In, Out]) checkpointAt(p place[In], n int) Checkpoint {
	return Checkpoint{Input: r.step.Input, Cursor: p.cursor, Counts: Counts{
		Read: p.read, Filtered: p.filtered, Written: r.counts.Written + int64(n),
		Skipped: p.skipped + r.writeSkips, Retried: r.counts.Retried,
	}}
}

// finalCheckpoint also covers the filtered and skipped items at the input's end.
func (r *run[In, Out]) finalCheckpoint(n int) Checkpoint {
	var none In
	c := r.checkpointAt(r.here(none), n)
	c.Finished = true
	return c
}

func (r *run[In, Out]) afterWrite(ctx context.Context, chunk Chunk[Out]) error {
	r.counts.Written += int64(len(chunk.Items))
	if !r.step.Writer.Atomic {
		if err := r.save(ctx, chunk.Checkpoint); err != nil {
			return err
		}
	}
	r.advance(chunk.Checkpoint)
	return nil
}

func (r *run[In, Out]) advance(to Checkpoint) {
	r.committed = to
	if r.step.Progress != nil {
		r.step.Progress(r.counts)
	}
}

func (r *run[In, Out]) save(ctx context.Context, c Checkpoint) error {
	if r.step.Writer.Save == nil {
		return nil
	}
	save := func(ctx context.Context) error { return r.step.Writer.Save(ctx, c) }
	err := r.writes.do(ctx, save)
	if err != nil && ctx.Err() != nil {
		// The items are committed, and a shutdown must not have them written again.
		ctx, cancel := grace(ctx)
		defer cancel()
		if lastTry := save(ctx); lastTry != nil {
			err = errors.Join(err, lastTry)
		} else {
			err = nil
		}
	}
	if err != nil {
		return fmt.Errorf("saving the checkpoint after item %d: %w", c.Counts.Read, err)
	}
	return nil
}
