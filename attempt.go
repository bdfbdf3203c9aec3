package retry

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/retry/retry/internal/engine"
	"github.com/retry/retry/internal/guard"
)

// Attempt runs op at most once, with the template's breakers, budgets, attempt
// timeout, listeners and attempt context, and says what to do next. It is for
// a worker loop that stores state beside its work and waits in its own queue.
// Pass the zero State the first time, and then the one from the last decision.
//
// It never sleeps, and it answers [Stop] only if the work itself should not
// run again. What is not the work's fault is a [Wait] with a Reason, and
// spends no attempt:
//
//   - [BreakerOpen] or [BudgetSpent], with a jittered wait that grows while the
//     refusals last. A breaker inside op that refused without a call counts too.
//   - [Vetoed], likewise, if a listener's veto asked for a wait.
//   - [Cancelled], with no wait, if ctx had ended before op could run or was
//     cancelled before op failed. The loop should put the work back and exit.
//
// A deadline on ctx limits this attempt alone, not the wait that follows, and
// running into it is an ordinary failure. A panic in op passes through.
func (t *Template) Attempt(ctx context.Context, state State, op func(ctx context.Context) error) Decision {
	if t == nil {
		t = &zeroTemplate
	}
	// The start is always recorded: the next process may have a time limit.
	x := execution{t: t, traits: t.traits(), ctx: ctx, timed: true, queued: true}
	x.State = state
	x.observe(t.Listeners, func() {
		if ctx.Err() != nil {
			x.conclude(Wait, 0, Cancelled, x.error(ended(ctx, 0)))
			return
		}
		var room [4]guard.Ticket
		tickets, refusal := x.admit(room[:0])
		if refusal != nil {
			end := refused(refusal, 0)
			x.postpone(end.reason, refusal.Wait, x.error(end))
			return
		}
		x.run(op, tickets)
	})
	return x.Decision
}

// The jitter of a postponement starts at minSpread and doubles with each
// refusal in a row. A large backlog thus stops polling an open breaker, and
// still comes back within maxSpread of the end of an outage.
const (
	minSpread = 100 * time.Millisecond
	maxSpread = time.Minute
)

// postpone puts work off until a guard may admit it, after at least floor.
func (x *execution) postpone(reason Reason, floor time.Duration, err error) {
	doublings := min(max(x.State.Postponed, 0), 10)
	spread := min(min(max(floor, minSpread), maxSpread)<<doublings, maxSpread)
	x.State.Postponed = engine.Increment(x.State.Postponed)
	wait := guard.Sum(max(floor, minSpread), rand.N(spread))
	x.conclude(Wait, wait, reason, err)
}
