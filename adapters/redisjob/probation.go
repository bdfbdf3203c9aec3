package redisjob

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/retry/retry/adapters/redisjob/internal/format"
	"github.com/retry/retry/adapters/redisjob/internal/store"
)

// A crash is counted against every job in flight, so it takes a crash with no
// other job running to condemn one. A job that is one crash from its limit is a
// suspect, and the worker clears the floor for it.
//
// Most suspects are innocent, so this must not stall the worker. It waits for
// the floor one Lease at most, and keeps it clear as long again. Both times
// double with each further crash, which catches a job that is slow to kill.
type probation struct {
	active atomic.Bool
	// waived is the time until which suspects run like other jobs, after long
	// jobs kept the floor from clearing.
	waived atomic.Pointer[time.Time]
	// rest is the time until which suspects wait, so that a row of them leaves
	// other jobs half of the worker's time.
	rest atomic.Pointer[time.Time]
}

// screen starts the probation of the first suspect among the claims, if there
// is one. It returns the other claims, and whether they may start.
func (c *consumer) screen(claims []store.Claim) ([]store.Claim, bool) {
	if until := c.probation.waived.Load(); until != nil && time.Now().Before(*until) {
		return claims, true
	}
	for i := 0; i < len(claims); i++ {
		claim := claims[i]
		if !format.MayHaveCrashed(claim.Entry) {
			continue
		}
		job, err := format.Decode(claim.Entry)
		excess := job.Crashes - (c.config.MaxCrashes - 1)
		if err != nil || excess < 0 || c.handler(job.Type) == nil {
			continue
		}
		if until := c.probation.rest.Load(); until != nil && time.Until(*until) > 0 {
			c.send(report{Outcome: store.Outcome{Token: claim.Token, Kind: store.Wait, Entry: claim.Entry, Wait: max(time.Until(*until), 0)}, lease: c.lease})
			c.free(1)
			claims, i = slices.Delete(claims, i, i+1), i-1
			continue
		}
		if c.probation.active.CompareAndSwap(false, true) {
			go (&task{consumer: c, lease: c.lease, claim: claim}).isolate(c.config.Lease << min(excess, 10))
			c.config.Logger.InfoContext(c.lease.ctx, "redisjob: running a job alone, since workers died while they held it",
				"id", job.ID, "type", job.Type, "crashes", job.Crashes)
			claims = slices.Delete(claims, i, i+1)
		}
		return claims, false
	}
	return claims, true
}

// isolate serves the task with the process to itself, if that can be had.
func (t *task) isolate(window time.Duration) {
	others, began := t.config.Concurrency-1, time.Now()
	// With every slot held, a partition that is down must not be waited for.
	mark := func(kind store.Kind) bool {
		return t.confirm(t.lease, store.Outcome{Token: t.claim.Token, Kind: kind}, time.After(t.callTimeout()))
	}
	wait, cancel := context.WithTimeout(t.lease.ctx, window)
	go func() {
		select {
		case <-t.stopping:
			cancel()
		case <-wait.Done():
		}
	}()
	got := t.collect(others, wait.Done())
	cancel()

	end := sync.OnceFunc(func() {
		if got == others {
			mark(store.Accompanied)
		}
		t.probation.rest.Store(new(time.Now().Add(time.Since(began))))
		t.probation.active.Store(false)
		t.free(got)
		for _, c := range t.consumers {
			c.nudge()
		}
	})
	defer end()
	select {
	case <-t.stopping:
	default:
		if got < others {
			t.probation.waived.Store(new(time.Now().Add(4 * window)))
			end()
		}
		if got < others || mark(store.Alone) {
			defer time.AfterFunc(window, end).Stop()
			t.serve()
			return
		}
	}
	t.release(t.lease, t.claim.Token)
	t.free(1)
}
