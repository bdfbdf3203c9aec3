// Package guard is the contract between a template and the shared state that
// admits its attempts: breakers and budgets.
//
// Every call takes the time, so that a simulation can supply its own. The zero
// time means "read the clock if you need it", which the healthy path never does.
package guard

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/retry/retry/classifier"
	"github.com/retry/retry/internal/marker"
)

// Kind says what sort of attempt asks to run.
type Kind uint8

// The kinds of attempt.
const (
	First   Kind = iota
	Retry        // follows a failure
	Resumed      // follows a snooze
)

// Outcome is how an admitted attempt ended.
type Outcome uint8

// The outcomes.
const (
	Success Outcome = iota
	Failure
	Neutral // says nothing about the health of what was called
	Unused  // nothing was called after all
)

// Ticket ties an outcome to its admission. Only the issuer reads it.
type Ticket uint64

// Refusal says why an attempt may not run, and when asking again makes sense.
type Refusal struct {
	Wait    time.Duration
	Breaker error // the breaker's error; nil from a budget
	Patient bool  // the caller should wait instead of giving up
}

// Awaited reports whether a caller waits r out. A patient caller waits for any
// breaker.
func (r *Refusal) Awaited(patient bool) bool { return r.Patient || patient && r.Breaker != nil }

// Jittered returns how long a caller that waits r out should sleep, so that not
// all of them return at one instant. below draws from [0, n).
func (r *Refusal) Jittered(below func(n int64) int64) time.Duration {
	return Sum(r.Wait, time.Duration(below(int64(r.Wait/10+1))))
}

// Sum adds two waits that are not negative, without overflowing.
func Sum(a, b time.Duration) time.Duration { return min(a, math.MaxInt64-b) + b }

// A Guard admits attempts and hears how they end. Its dynamic type is a
// pointer, which is its identity.
type Guard interface {
	// Admit returns a ticket, which must be reported exactly once, or a refusal.
	Admit(now time.Time, kind Kind) (Ticket, *Refusal)
	Report(now time.Time, ticket Ticket, outcome Outcome, err error)
	// Peek returns the refusal that a retry would meet after wait, as far as
	// is known now. It changes nothing.
	Peek(now time.Time, wait time.Duration) *Refusal
}

// Now resolves the zero time to the clock.
func Now(now time.Time) time.Time {
	if now.IsZero() {
		return time.Now()
	}
	return now
}

// ErrNotReady is the error of an attempt whose result was unwanted.
var ErrNotReady = errors.New("retry: result not ready")

// IsTimeout matches an error that holds a timeout.
var IsTimeout = classifier.Func(func(err error) bool {
	e, ok := err.(interface{ Timeout() bool })
	// An error with branches answers by walking them, which happens here anyway.
	_, branches := err.(interface{ Unwrap() []error })
	return ok && !branches && e.Timeout()
})

// Judge returns what a failed attempt says about the health of what it called.
// expired is the error of the attempt's context, and retryable is false if the
// policy called err not retryable.
func Judge(err error, mark marker.Mark, expired error, retryable bool) Outcome {
	switch {
	case mark.Kind == marker.Refused:
		return Unused
	case mark.Kind == marker.Snooze, mark.Kind == marker.Permanent, mark.Kind == marker.Rejected:
		return Neutral
	case errors.Is(err, ErrNotReady):
		return Success
	case errors.Is(expired, context.DeadlineExceeded):
		return Failure
	case expired != nil, errors.Is(err, context.Canceled):
		return Neutral
	case retryable, IsTimeout(err):
		return Failure
	}
	return Neutral
}
