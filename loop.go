package retry

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/retry/retry/internal/attempt"
	"github.com/retry/retry/internal/guard"
	"github.com/retry/retry/internal/marker"
)

// execute is Execute for a template that is not plain.
func (t *Template) execute(ctx context.Context, op func(context.Context) error) error {
	x := execution{t: t, traits: t.traits(), ctx: ctx}
	x.timed = t.timed(x.traits)
	x.deadline, _ = ctx.Deadline()
	var d Decision
	if len(t.Listeners) == 0 {
		x.loop(op, &d)
		return d.Err
	}
	return x.observe(t.Listeners, func() Decision {
		x.loop(op, &d)
		return d
	}).Err
}

// resume takes over from Execute after a plain template's first attempt failed.
func (t *Template) resume(ctx context.Context, op func(context.Context) error, node *attempt.Node, err error) error {
	x := execution{t: t, traits: t.traits(), ctx: ctx, node: node, ran: 1}
	x.deadline, _ = ctx.Deadline()
	var d Decision
	x.settle(err, nil, nil, &d)
	x.loop(op, &d)
	return d.Err
}

// loop carries out d, which is zero before the first attempt, and the
// decisions that follow it, until one is final.
func (x *execution) loop(op func(context.Context) error, d *Decision) {
	var room [4]guard.Ticket
	for d.Action != Done && d.Action != Stop {
		if !sleep(x.ctx, d.Wait) {
			*d = x.stop(ended(x.ctx, marker.Of(d.Err).Wait))
			return
		}
		var tickets []guard.Ticket
		if len(x.traits.Guards) > 0 {
			var end ending
			if tickets, end = x.awaitAdmission(room[:0]); end.reason != "" {
				*d = x.stop(end)
				return
			}
		}
		x.run(op, tickets, d)
	}
}

// awaitAdmission returns the tickets for the next attempt, or why there will
// be none. It waits for a patient breaker as long as the time limits allow.
func (x *execution) awaitAdmission(room []guard.Ticket) ([]guard.Ticket, ending) {
	var since time.Time
	for {
		tickets, refusal := x.admit(room)
		if refusal == nil {
			return tickets, ending{}
		}
		if !refusal.Patient {
			return nil, refused(refusal, 0)
		}
		now := time.Now()
		if since.IsZero() {
			since = now
		}
		f := x.failure(refusal.Breaker, now)
		f.Snooze = true
		if x.state.Started.IsZero() {
			// No attempt has run, and a time limit must bound this wait too.
			f.Elapsed = now.Sub(since)
		}
		// Those who wait for one breaker must not all return at one instant.
		wait := addSaturating(refusal.Wait, rand.N(refusal.Wait/10+1))
		if v := x.ask(f); v.Stop != "" || !x.fits(wait, v, now) {
			return nil, refused(refusal, 0)
		}
		if !sleep(x.ctx, wait) {
			return nil, ended(x.ctx, refusal.Wait)
		}
	}
}

// sleep waits for d and reports whether ctx is still live.
func sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		timer := time.NewTimer(d)
		select {
		case <-timer.C:
		case <-ctx.Done():
			timer.Stop()
		}
	}
	return ctx.Err() == nil
}

// addSaturating adds two waits that are not negative.
func addSaturating(a, b time.Duration) time.Duration {
	const longest = 1<<63 - 1
	return min(a, longest-b) + b
}
