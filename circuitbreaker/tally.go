package circuitbreaker

import (
	"time"

	"github.com/retry/retry/internal/guard"
)

// tally counts the outcomes of a closed breaker, and says when it should open.
type tally struct {
	limit  int
	rate   float64
	forget time.Duration

	streak      int
	lastFailure time.Time
	lastErr     error
	ring        []bool // the latest outcomes, true for a failure; nil without a rate
	next        int    // where the next outcome goes
	seen        int    // outcomes in the ring
	failed      int    // failures in the ring
}

func newTally(c Config) tally {
	t := tally{limit: c.Failures, rate: c.FailureRate, forget: c.ResetTimeout}
	if c.FailureRate > 0 {
		t.ring = make([]bool, c.Window)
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
	if t.ring == nil {
		return
	}
	if t.ring[t.next] {
		t.failed--
	}
	if failed {
		t.failed++
	}
	t.ring[t.next] = failed
	t.next = (t.next + 1) % len(t.ring)
	t.seen = min(t.seen+1, len(t.ring))
}

func (t *tally) rateReached() bool {
	return t.failed > 0 && t.seen == len(t.ring) && float64(t.failed)/float64(t.seen) >= t.rate
}

// settled reports whether another success would change nothing.
func (t *tally) settled() bool { return t.streak == 0 && t.failed == 0 && t.seen == len(t.ring) }

func (t *tally) reset() {
	clear(t.ring)
	t.streak, t.seen, t.failed, t.lastErr = 0, 0, 0, nil
}
