package retry

import (
	"context"
	"time"

	"github.com/retry/retry/internal/attempt"
	"github.com/retry/retry/internal/engine"
)

// A Template is a set of rules for retrying. The zero value, and a nil
// *Template, make 3 attempts with no wait.
//
// It is safe for concurrent use and meant to be shared. Do not change its
// fields while it is in use; copy it instead. Copies share their breakers and
// budgets.
type Template struct {
	// Name appears in errors, events and logs.
	Name string
	// Policy says whether to try again. If nil, the default of the place
	// where the template runs applies: here, 3 attempts at any error.
	Policy Policy
	// BackOff says how long to wait. If nil, the default of the place where
	// the template runs applies: here, no wait.
	BackOff BackOff
	// AttemptTimeout, if positive, ends each attempt's context after that
	// long, or when the attempt returns. It does not limit the waits.
	AttemptTimeout time.Duration
	// Listeners watch every execution.
	Listeners []Listener
	// NoAttemptContext passes the caller's context to the operation as it is.
	// That saves the one allocation of an attempt; package synccontext then
	// does not see this template.
	NoAttemptContext bool
}

var (
	zeroTemplate Template
	noTraits     engine.Traits
)

// Execute calls op until it returns nil or the template gives up, and then
// returns nil or an [*Error].
//
// It never calls op on a context that has ended, and never starts a wait that
// would outlast the context's deadline. If op returns nil it has succeeded,
// whatever the context says. A panic in op passes through.
func (t *Template) Execute(ctx context.Context, op func(ctx context.Context) error) error {
	if t == nil {
		t = &zeroTemplate
	}
	if !t.plain() || ctx.Err() != nil {
		return t.execute(ctx, op)
	}
	// Most calls succeed at once, so the first attempt of a plain template
	// runs before any bookkeeping is set up.
	var first *attempt.First
	attemptCtx := ctx
	if !t.NoAttemptContext {
		first = &attempt.First{Context: ctx, Name: t.Name, Number: 1}
		attemptCtx = first
	}
	if err := op(attemptCtx); err != nil {
		return t.resume(ctx, op, first, err)
	}
	return nil
}

// plain reports whether nothing has to happen before or around an attempt.
func (t *Template) plain() bool {
	traits := t.traits()
	return len(t.Listeners) == 0 && t.AttemptTimeout <= 0 && len(traits.Guards) == 0 && !t.timed(traits)
}

func (t *Template) traits() *engine.Traits {
	if n, ok := t.Policy.(*engine.Node[Failure, Verdict]); ok {
		return &n.Traits
	}
	if t.Policy == nil {
		return &noTraits
	}
	return &engine.Opaque
}

// timed reports whether the policy or back-off may read [Failure.Elapsed].
func (t *Template) timed(traits *engine.Traits) bool {
	_, stock := t.BackOff.(engine.BackOff[Failure, time.Duration])
	return traits.Clock || !stock && t.BackOff != nil
}
