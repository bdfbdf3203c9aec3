package retry

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/retry/retry/internal/attempt"
	"github.com/retry/retry/internal/engine"
	"github.com/retry/retry/internal/guard"
	"github.com/retry/retry/internal/marker"
)

// execute is Execute for a template that is not plain.
func (t *Template) execute(ctx context.Context, op func(context.Context) error) error {
	x := execution{t: t, traits: t.traits(), ctx: ctx}
	x.timed = t.timed(x.traits)
	x.deadline, _ = ctx.Deadline()
	x.observe(t.Listeners, func() { x.loop(op) })
	return x.Err
}

// resume takes over from Execute after a plain template's first attempt failed.
func (t *Template) resume(ctx context.Context, op func(context.Context) error, first *attempt.First, err error) error {
	x := execution{t: t, traits: t.traits(), ctx: ctx, first: first, ran: 1}
	x.deadline, _ = ctx.Deadline()
	x.settle(err, nil, nil)
	x.loop(op)
	return x.Err
}

// loop carries out decisions until one is final. Before the first attempt the
// decision is zero.
func (x *execution) loop(op func(context.Context) error) {
	var room [4]guard.Ticket
	for x.Action != Done && x.Action != Stop {
		if !engine.Sleep(x.ctx, x.Wait) {
			x.stop(ended(x.ctx, marker.Of(x.Err).Wait))
			return
		}
		var tickets []guard.Ticket
		if len(x.traits.Guards) > 0 {
			var end ending
			if tickets, end = x.awaitAdmission(room[:0]); end.reason != "" {
				x.stop(end)
				return
			}
		}
		x.run(op, tickets)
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
		if !refusal.Awaited(x.traits.Patient) {
			return nil, refused(refusal, 0)
		}
		now := time.Now()
		if since.IsZero() {
			since = now
		}
		f := Failure{Err: refusal.Breaker, Attempt: x.number(), LastWait: x.State.LastWait, Snooze: true}
		if x.State.Started.IsZero() {
			// No attempt has run, and a time limit must bound this wait too.
			f.Elapsed = now.Sub(since)
		} else {
			f.Elapsed = x.elapsed(now)
		}
		wait := refusal.Jittered(rand.Int64N)
		// x.limit may come from a rule, which the refusal would not match.
		if v := x.ask(&f); v.Stop != "" || !x.fits(wait, v, now) || x.limit > 0 && wait > x.limit-f.Elapsed {
			return nil, refused(refusal, 0)
		}
		if !engine.Sleep(x.ctx, wait) {
			return nil, ended(x.ctx, refusal.Wait)
		}
	}
}
