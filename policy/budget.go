package policy

import (
	"cmp"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/engine"
	"github.com/retry/retry/internal/guard"
	"github.com/retry/retry/internal/must"
)

// BudgetConfig sizes a [Budget]. Zero fields take their defaults.
type BudgetConfig struct {
	_ [0]func() // not comparable, so it can gain a field of any type

	// Ratio is the share of a retry that each first attempt earns. The
	// default, 0.1, lets retries add a tenth to the load.
	Ratio float64
	// Burst is the most retries that can be saved up, and what a new budget
	// starts with. The default is 10.
	Burst int
	// Refill is the time in which one retry is earned with no traffic, so that
	// a backlog of retries alone still moves. The default is 1 second.
	Refill time.Duration
}

// A Budget limits retries to a share of recent traffic, across all the
// executions and templates that use it. It never refuses a first attempt or
// the run after a snooze. It is safe for concurrent use.
//
// A spent budget stops an execution with [retry.BudgetSpent]. In a queue it
// postpones the work instead.
type Budget struct {
	_ [0]func() // not comparable, so it can gain a field of any type

	bucket bucket
}

// NewBudget returns a full budget. It panics if a field of config is negative
// or not finite.
func NewBudget(config BudgetConfig) *Budget {
	const constructor = "policy.NewBudget"
	must.Be(config.Ratio >= 0 && !math.IsInf(config.Ratio, 0), constructor, "Ratio", "finite and not negative", config.Ratio)
	must.Be(config.Burst >= 0, constructor, "Burst", "at least 0", config.Burst)
	must.Be(config.Refill >= 0, constructor, "Refill", "at least 0", config.Refill)
	burst := float64(cmp.Or(config.Burst, 10))
	b := &Budget{bucket: bucket{
		ratio: cmp.Or(config.Ratio, 0.1), burst: burst, refill: cmp.Or(config.Refill, time.Second), tokens: burst,
	}}
	b.bucket.full.Store(true)
	return b
}

// Policy returns a policy that decides like delegate and pays for each retry
// from the budget. The budget guards the whole template, wherever this policy
// stands in it.
func (b *Budget) Policy(delegate retry.Policy) retry.Policy {
	must.Have(delegate != nil, "Budget.Policy", "delegate")
	must.Have(b.bucket.refill > 0, "Budget.Policy", "the Budget from NewBudget")
	return engine.Guarded(&b.bucket, "retry budget", delegate)
}

// bucket is the guard behind a Budget. One token pays for one retry.
type bucket struct {
	ratio, burst float64
	refill       time.Duration
	// full lets first attempts pass without the lock while all is well.
	full atomic.Bool

	mu     sync.Mutex
	tokens float64
	asOf   time.Time // when the refill was last added to tokens
}

const (
	free guard.Ticket = iota
	earning
	paid
)

// slack makes ten tenths a whole token.
const slack = 1e-9

func (b *bucket) Admit(now time.Time, kind guard.Kind) (guard.Ticket, *guard.Refusal) {
	switch kind {
	case guard.First:
		return earning, nil
	case guard.Resumed:
		return free, nil
	}
	now = guard.Now(now)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.set(b.at(now))
	if now.After(b.asOf) {
		b.asOf = now
	}
	if b.tokens < 1-slack {
		return free, b.refusal(b.tokens)
	}
	b.set(b.tokens - 1)
	return paid, nil
}

// Report pays first attempts only now, because one that a breaker turned away
// is no traffic. For the same reason an unused retry is refunded.
func (b *bucket) Report(_ time.Time, ticket guard.Ticket, outcome guard.Outcome, _ error) {
	switch {
	case ticket == earning && outcome != guard.Unused:
		b.add(b.ratio)
	case ticket == paid && outcome == guard.Unused:
		b.add(1)
	}
}

func (b *bucket) Peek(now time.Time, wait time.Duration) *guard.Refusal {
	now = guard.Now(now)
	b.mu.Lock()
	defer b.mu.Unlock()
	if tokens := b.at(now); tokens+float64(wait)/float64(b.refill) < 1-slack {
		return b.refusal(tokens)
	}
	return nil
}

func (b *bucket) add(tokens float64) {
	if b.full.Load() {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.set(b.tokens + tokens)
}

func (b *bucket) set(tokens float64) {
	b.tokens = min(tokens, b.burst)
	b.full.Store(tokens >= b.burst)
}

// at returns the tokens that the refill will have brought the bucket to.
func (b *bucket) at(now time.Time) float64 {
	return min(b.tokens+float64(max(now.Sub(b.asOf), 0))/float64(b.refill), b.burst)
}

func (b *bucket) refusal(tokens float64) *guard.Refusal {
	// The bound keeps the conversion in range for the longest refill.
	return &guard.Refusal{Wait: time.Duration(min(math.Ceil((1-tokens)*float64(b.refill)), 1<<62))}
}
