package circuitbreaker

import (
	"time"

	"github.com/retry/retry/internal/guard"
)

// tally counts the outcomes of a closed breaker, and says when it should open.
type tally struct {
	limit  int
	rate   float64
	window int // 0 without a rate
	forget time.Duration

	streak      int
	lastFailure time.Time
	lastErr     error
	ring        []bool // the latest outcomes, true for a failure
	next        int    // the oldest of them, once the ring is full
	failed      int    // failures in the ring
}

func newTally(c Config) tally {
	t := tally{limit: c.Failures, rate: c.FailureRate, forget: c.ResetTimeout}
	if c.FailureRate > 0 {
		t.window = c.Window
	}
	return t
}

// fail counts a failure and reports whether the breaker should open.
func (t *tally) fail(now time.Time, err error) bool {
	t.expire(now)
	t.streak++
	t.lastFailure, t.lastErr = now, err
	t.push(true)
	return t.streak >= t.limit || t.rateReached()
}

// succeed counts a success and reports whether the breaker should open, which
// it can when this is the outcome that fills the window.
func (t *tally) succeed(now time.Time) bool {
	t.streak = 0
	t.push(false)
	if !t.rateReached() {
		return false
	}
	t.expire(guard.Now(now))
	return t.rateReached()
}

func (t *tally) expire(now time.Time) {
	if (t.streak > 0 || t.failed > 0) && now.Sub(t.lastFailure) >= t.forget {
		t.reset()
	}
}

func (t *tally) push(failed bool) {
	if t.window == 0 {
		return
	}
	if failed {
		t.failed++
	}
	if len(t.ring) < t.window {
		t.ring = append(t.ring, failed)
		return
	}
	if t.ring[t.next] {
		t.failed--
	}
	t.ring[t.next] = failed
	t.next = (t.next + 1) % t.window
}

func (t *tally) rateReached() bool {
	return t.failed > 0 && len(t.ring) == t.window && float64(t.failed)/float64(t.window) >= t.rate
}

// settled reports whether another success would change nothing.
func (t *tally) settled() bool { return t.streak == 0 && t.failed == 0 && len(t.ring) == t.window }

func (t *tally) reset() {
	t.ring, t.next, t.streak, t.failed, t.lastErr = t.ring[:0], 0, 0, 0, nil
}
