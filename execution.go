package retry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/retry/retry/internal/attempt"
	"github.com/retry/retry/internal/engine"
	"github.com/retry/retry/internal/guard"
	"github.com/retry/retry/internal/marker"
)

// execution is one call of Execute, Attempt or Next. It lives on the stack.
type execution struct {
	// Decision is the latest one, and its State the current one. It is changed
	// in place: copying it would cost as much as the rest of a retry.
	Decision

	t         *Template
	traits    *engine.Traits
	ctx       context.Context
	deadline  time.Time
	first     *attempt.First
	limit     time.Duration // the elapsed time that the latest failure's verdict allows, or 0
	last      error         // the last real error, or the latest if none is
	aside     error         // a later refusal or interruption
	previous  error         // the latest error but for snoozes
	real      bool          // last is a real error
	ran       int           // the number of the latest attempt
	called    bool          // some attempt got past the breakers inside it
	retryable bool          // the policy would retry an error like the latest
	timed     bool          // the clock must be read around attempts
	hurried   bool          // the latest wait fitted the policy, but not the deadline
	queued    bool          // the waits happen elsewhere, and outlive ctx
}

// number returns the number of the attempt that is running or comes next.
func (x *execution) number() int { return engine.Increment(max(x.State.Attempts, 0)) }

func (x *execution) now() time.Time {
	if x.timed {
		return time.Now()
	}
	return time.Time{}
}

// admit asks the guards whether the next attempt may run.
func (x *execution) admit(tickets []guard.Ticket) ([]guard.Ticket, *guard.Refusal) {
	kind := guard.First
	if x.State.Snoozed {
		kind = guard.Resumed
	} else if x.State.Attempts > 0 {
		kind = guard.Retry
	}
	return x.traits.Guards.Admit(time.Time{}, kind, tickets)
}

// run makes one admitted attempt and decides what follows.
func (x *execution) run(op func(context.Context) error, tickets []guard.Ticket) {
	ctx := x.enter()
	var err error
	if len(tickets) == 0 && x.t.AttemptTimeout <= 0 {
		err = op(ctx)
		x.settle(err, nil, nil)
	} else {
		err = x.runProtected(ctx, op, tickets)
	}
	if len(x.t.Listeners) > 0 {
		x.announce(ctx, err)
	}
}

// enter starts an attempt and returns its context.
func (x *execution) enter() context.Context {
	x.ran = x.number()
	if x.timed && x.State.Started.IsZero() {
		x.State.Started = time.Now()
	}
	switch {
	case x.t.NoAttemptContext:
		return x.ctx
	case x.first == nil:
		x.first = &attempt.First{Context: x.ctx, Name: x.t.Name, Number: x.ran}
		return x.first
	}
	return &attempt.Later{First: x.first, Number: x.ran, Previous: x.previous}
}

// runProtected calls op while holding a timer or tickets, which have to be
// given back even if op or the policy panics.
func (x *execution) runProtected(ctx context.Context, op func(context.Context) error, tickets []guard.Ticket) error {
	held := &admission{tickets}
	defer held.report(x.traits.Guards, guard.Failure, errPanicked)
	if x.t.AttemptTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, x.t.AttemptTimeout)
		defer cancel()
	}
	err := op(ctx)
	x.settle(err, ctx.Err(), held)
	return err
}

// admission is the tickets of one attempt, until they have been reported.
type admission struct{ tickets []guard.Ticket }

func (a *admission) report(guards guard.Set, outcome guard.Outcome, err error) {
	tickets := a.tickets
	a.tickets = nil
	guards.Report(time.Time{}, tickets, outcome, err)
}

// settle turns an attempt's error into a decision, and tells the guards if
// held is not nil. expired is the error of the attempt's own context.
func (x *execution) settle(err, expired error, held *admission) {
	if err == nil {
		if held != nil {
			held.report(x.traits.Guards, guard.Success, nil)
		}
		x.conclude(Done, 0, "", nil)
		return
	}

	interrupted := x.ctx.Err()
	m := x.record(err, interrupted)
	var wait time.Duration
	var reason Reason
	postponed := x.queued && (m.Kind == marker.Refused || errors.Is(interrupted, context.Canceled))
	if !postponed {
		wait, reason = x.decide(err, m, x.now())
	}
	if held != nil && len(held.tickets) > 0 {
		held.report(x.traits.Guards, guard.Judge(err, m, expired, x.retryable), err)
	}

	switch {
	case postponed && m.Kind == marker.Refused:
		x.postpone(BreakerOpen, m.Wait, err)
	case postponed:
		x.conclude(Wait, 0, Cancelled, err)
	case interrupted != nil && !x.queued:
		x.stop(ended(x.ctx, m.Wait))
	case reason != "":
		end := ending{reason: reason, unserved: m.Wait}
		if x.hurried {
			end.deadline = x.deadline
		}
		x.stop(end)
	default:
		if refusal := x.foresee(wait, m); refusal != nil {
			x.stop(refused(refusal, m.Wait))
			return
		}
		x.conclude(Wait, wait, "", err)
	}
}

// foresee returns the refusal that would meet the next attempt, so that the
// caller is not kept waiting for it. In a queue nobody is.
func (x *execution) foresee(wait time.Duration, m marker.Mark) *guard.Refusal {
	if len(x.traits.Guards) == 0 || x.queued || m.Kind == marker.Snooze {
		return nil
	}
	return x.traits.Guards.Peek(time.Time{}, wait, x.traits.Patient)
}

// record notes an attempt's error and returns its mark. interrupted is the
// error of the caller's context.
func (x *execution) record(err, interrupted error) marker.Mark {
	m := marker.Of(err)
	x.called = x.called || m.Kind != marker.Refused
	if m.Kind != marker.Snooze {
		x.previous = err
	}
	// These say nothing of why the operation fails, and must not hide what did.
	hollow := m.Kind == marker.Snooze || m.Kind == marker.Refused ||
		m.Kind != marker.Permanent && interrupted != nil && errors.Is(err, interrupted)
	switch x.aside = nil; {
	case !hollow || !x.real:
		x.last, x.real = err, !hollow
	case m.Kind != marker.Snooze:
		x.aside = err
	}
	return m
}

func (x *execution) conclude(action Action, wait time.Duration, reason Reason, err error) {
	x.Action, x.Wait, x.Reason, x.Err = action, wait, reason, err
}

func (x *execution) stop(end ending) { x.conclude(Stop, 0, end.reason, x.error(end)) }

func (x *execution) error(end ending) *Error {
	switch {
	case x.aside == nil:
	case end.cause == nil || errors.Is(x.aside, end.cause):
		end.cause = x.aside
	default:
		end.cause = fmt.Errorf("%w: %w", end.cause, x.aside)
	}
	return newError(x.t.Name, end, x.State.Attempts, x.last, x.called)
}

// refused returns the ending for a guard's refusal. hint is a marker's wait
// that was not served either.
func refused(r *guard.Refusal, hint time.Duration) ending {
	if r.Breaker == nil {
		return ending{reason: BudgetSpent, unserved: hint}
	}
	return ending{reason: BreakerOpen, cause: r.Breaker, unserved: max(r.Wait, hint)}
}
