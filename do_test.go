package retry_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/circuitbreaker"
	"github.com/retry/retry/classifier"
	"github.com/retry/retry/policy"
)

type cache struct{ last error }

func (c *cache) stale(_ context.Context, last error, attempts int) (string, error) {
	c.last = last
	return fmt.Sprint("stale after ", attempts), nil
}

func failWith(err error) func(context.Context) (string, error) {
	return func(context.Context) (string, error) { return "", err }
}

func TestRecoveryRunsWhenRetryingRunsOut(t *testing.T) {
	for name, c := range map[string]struct {
		policy   retry.Policy
		reason   retry.Reason
		attempts int
	}{
		"attempts":            {policy.Simple(2), retry.Exhausted, 2},
		"time limit":          {policy.Timeout(ms), retry.Deadline, 1},
		"a deadline, unspent": {policy.Always(), retry.Deadline, 4},
		"budget":              {policy.NewBudget(policy.BudgetConfig{Burst: 1, Refill: time.Hour}).Policy(policy.Always()), retry.BudgetSpent, 2},
		"breaker":             {circuitbreaker.New(circuitbreaker.Config{Failures: 1}).Policy(policy.Always()), retry.BreakerOpen, 1},
	} {
		run(t, name, func(t *testing.T) {
			var fallback cache
			tmpl := &retry.Template{Policy: c.policy, BackOff: backoff.Fixed(sec)}
			got, err := retry.DoOrRecover(withTimeout(t, 3500*ms), tmpl, failWith(errA), fallback.stale)
			require.NoError(t, err)
			assert.Equal(t, fmt.Sprint("stale after ", c.attempts), got)
			assert.ErrorIs(t, gaveUp(t, fallback.last, c.reason, c.attempts), errA)
		})
	}
}

func TestRecoveryDoesNotRun(t *testing.T) {
	veto := retry.Listener{OnOpen: func(context.Context, retry.Event) error { return errB }}
	for name, c := range map[string]struct {
		template retry.Template
		op       func(context.Context) (string, error)
		fails    bool
	}{
		"on success":            {op: failWith(nil)},
		"for a permanent error": {op: failWith(retry.Permanent(errA)), fails: true},
		"for one not retried":   {retry.Template{Policy: policy.Simple(1, classifier.Is(errB))}, failWith(errA), true},
		"after a veto":          {retry.Template{Listeners: []retry.Listener{veto}}, failWith(errA), true},
		"on an ended context":   {op: func(ctx context.Context) (string, error) { return "", hang(ctx) }, fails: true},
	} {
		run(t, name, func(t *testing.T) {
			var fallback cache
			_, err := retry.DoOrRecover(withTimeout(t, sec), &c.template, c.op, fallback.stale)
			assert.Equal(t, c.fails, err != nil)
			assert.NoError(t, fallback.last)
		})
	}
}

func TestAFailedRecoveryKeepsTheRealError(t *testing.T) {
	recoverWith := func(op, failure error) error {
		_, err := retry.DoOrRecover(t.Context(), &retry.Template{Policy: policy.Never()}, failWith(op),
			func(context.Context, error, int) (string, error) { return "", failure })
		return err
	}
	err := recoverWith(errA, errB)
	assert.ErrorIs(t, err, errA)
	assert.ErrorIs(t, err, errB)

	err = recoverWith(retry.After(time.Hour, errA), retry.After(sec, errB))
	assert.Equal(t, sec, new(retry.Template).Next(retry.Input{Err: err}).Wait, "the recovery's marker is the outer one")
}

func TestPollingUntilReady(t *testing.T) {
	poll := func(t *testing.T, p retry.Policy, want int) (int, error) {
		n := 0
		count := func(context.Context) (int, error) { n++; return n, nil }
		return retry.Do(t.Context(), &retry.Template{Policy: p}, retry.Until(count, func(n int) bool { return n == want }))
	}
	run(t, "passes an allow list and leaves a breaker closed", func(t *testing.T) {
		got, err := poll(t, circuitbreaker.New(circuitbreaker.Config{Failures: 1}).Policy(policy.Simple(9, classifier.Is(errA))), 4)
		require.NoError(t, err)
		assert.Equal(t, 4, got)
	})
	run(t, "gives up with the last result", func(t *testing.T) {
		got, err := poll(t, policy.Simple(2), 4)
		assert.ErrorIs(t, gaveUp(t, err, retry.Exhausted, 2), retry.ErrNotReady)
		assert.Equal(t, 2, got)

		outer := &retry.Template{Policy: policy.Simple(9, classifier.Is(errA))}
		assert.Equal(t, retry.NotRetryable, outer.Next(retry.Input{Err: err}).Reason, "an enclosing allow list still applies")
	})
}
