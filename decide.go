package retry

import (
	"time"

	"github.com/retry/retry/internal/engine"
	"github.com/retry/retry/internal/guard"
	"github.com/retry/retry/internal/marker"
)

// An Action is what a [Decision] asks for.
type Action string

// The actions.
const (
	// Done: the operation succeeded.
	Done Action = "done"
	// Wait: keep Decision.State and run again after Decision.Wait.
	Wait Action = "wait"
	// Stop: give up.
	Stop Action = "stop"
)

// A Decision is what to do after an attempt.
type Decision struct {
	// Action is Done, Wait or Stop.
	Action Action
	// Wait is how long to wait, if Action is [Wait].
	Wait time.Duration
	// State replaces the state that the decision was made from.
	State State
	// Reason says why, if Action is [Stop]. With [Wait] it is empty after a
	// failure or a snooze, and set if [Template.Attempt] put the work off with
	// no attempt spent: to [BreakerOpen], [BudgetSpent], [Vetoed] or [Cancelled].
	Reason Reason
	// Err is nil with [Done] and an [*Error] with [Stop]. With [Wait] it is
	// the operation's error, or an [*Error] if the operation was not called.
	Err error
}

// Input is what [Template.Next] decides from.
type Input struct {
	// State is the state from before the attempt. If its Started is zero, the
	// time limits count from Now.
	State State
	// Err is what the attempt returned.
	Err error
	// Now is when the attempt ended. If zero, Next reads the clock.
	Now time.Time
	// Deadline, if not zero, is a time before which any wait must end.
	Deadline time.Time
}

// Next decides what follows an attempt that has already run. It never sleeps
// and changes nothing shared, so it neither tells nor asks breakers, budgets
// and listeners. To have those as well, use [Template.Attempt].
func (t *Template) Next(in Input) Decision {
	if t == nil {
		t = &zeroTemplate
	}
	if in.Err == nil {
		return Decision{Action: Done, State: in.State}
	}
	if in.Now.IsZero() {
		in.Now = time.Now()
	}
	if in.State.Started.IsZero() {
		in.State.Started = in.Now
	}
	x := execution{t: t, traits: t.traits(), deadline: in.Deadline}
	x.State = in.State
	m := x.record(in.Err, nil)
	wait, reason := x.decide(in.Err, m, in.Now)
	if reason != "" {
		x.stop(ending{reason: reason, unserved: m.Wait})
		return x.Decision
	}
	return Decision{Action: Wait, Wait: wait, State: x.State, Err: in.Err}
}

// defaultAttempts is the limit of a template that has no policy.
const defaultAttempts = 3

// decide is the one place where a failure becomes a wait or a reason to stop.
// It advances x.State. now is zero if the clock has not been read.
func (x *execution) decide(err error, m marker.Mark, now time.Time) (time.Duration, Reason) {
	s := &x.State
	var f Failure // filled in place, which saves a copy
	f.Err, f.Attempt, f.LastWait, f.Elapsed = err, x.number(), s.LastWait, x.elapsed(now)
	f.Snooze = m.Kind == marker.Snooze
	s.Snoozed, s.Postponed = f.Snooze, 0
	if f.Snooze {
		s.Snoozes = engine.Increment(s.Snoozes)
	} else {
		s.Attempts = f.Attempt
	}
	if m.Kind == marker.Permanent || m.Kind == marker.Rejected {
		return 0, NotRetryable
	}

	v := x.ask(&f)
	x.retryable = v.Stop != NotRetryable
	if m.Kind == marker.Unrepeatable {
		return 0, NotRetryable
	}
	if v.Stop != "" {
		return 0, v.Stop
	}
	wait := m.Wait
	exact := wait > 0 && (f.Snooze || m.Kind == marker.After)
	if !exact && x.t.BackOff != nil {
		wait = max(wait, x.t.BackOff.Wait(f))
	}
	if !x.fits(wait, v, now) {
		x.hurried = v.allows(wait)
		return 0, Deadline
	}
	if !f.Snooze {
		s.LastWait, x.limit = wait, 0
		if v.MaxWait > 0 {
			x.limit = guard.Sum(f.Elapsed, v.MaxWait)
		}
	}
	return wait, ""
}

func (x *execution) elapsed(now time.Time) time.Duration {
	if now.IsZero() {
		return 0
	}
	// Another machine's clock may have written the start.
	return max(now.Sub(x.State.Started), 0)
}

// ask puts f to the policy, and keeps what its rules counted.
func (x *execution) ask(f *Failure) (v Verdict) {
	switch {
	case x.t.Policy == nil:
		if f.Attempt >= defaultAttempts {
			v.Stop = Exhausted
		}
	case x.traits.Scoped:
		scope := &engine.Scope{Guards: x.traits.Guards, Before: x.State.Rules}
		f.carrier = engine.Carry(scope)
		v = x.t.Policy.Decide(*f)
		if scope.After != nil {
			x.State.Rules = scope.After
		}
	default:
		v = x.t.Policy.Decide(*f)
	}
	if f.Snooze && v.Stop != Deadline {
		v.Stop = ""
	}
	return v
}

func (v Verdict) allows(wait time.Duration) bool { return v.MaxWait <= 0 || wait <= v.MaxWait }

// fits reports whether a wait that starts now ends within the time limits.
func (x *execution) fits(wait time.Duration, v Verdict, now time.Time) bool {
	if !v.allows(wait) {
		return false
	}
	if x.deadline.IsZero() {
		return true
	}
	if now.IsZero() {
		now = time.Now()
	}
	// At the deadline itself the context has ended, and no call could follow.
	return wait < x.deadline.Sub(now)
}
