package redisjob

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/adapters/redisjob/internal/store"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/internal/must"
	"github.com/retry/retry/policy"
)

// A Job is what a handler receives. It is plain data, so a test can make one
// and call the handler with no server.
type Job[T any] struct {
	Info
	// Args is the decoded arguments. Numbers in an interface value, such as those
	// of a map[string]any, are [encoding/json.Number], which loses no digits.
	//
	// If the handler changes Args and then fails, snoozes or is cancelled, the
	// next run gets the changed value.
	Args T
}

// Info describes one run of a job. Changing it has no effect.
type Info struct {
	_ [0]func() // not comparable, so it can gain a field of any type

	// ID, Type, Queue and UniqueKey are those of the [Request].
	ID, Type, Queue, UniqueKey string
	// BatchID is the id of the job's [Batch], if it came in one.
	BatchID string
	// Attempt counts from 1. Only a failure advances it.
	Attempt int
	// EnqueuedAt is when the job was enqueued, by the client's clock.
	EnqueuedAt time.Time
	// Encrypted is set if the arguments are stored encrypted. Keep them, and
	// errors that may quote them, out of logs.
	Encrypted bool
}

// HandlerConfig sets up one job type. The zero value works.
type HandlerConfig struct {
	_ [0]func() // not comparable, so it can gain a field of any type

	// Template decides the retries. Each field that it leaves unset comes from
	// the worker's template, so its own Listeners replace the worker's. Only Name
	// is not inherited: its default is the job type.
	Template *retry.Template
	// AttemptTimeout, if positive, ends the handler's context after that long, in
	// place of the template's.
	AttemptTimeout time.Duration
	// MaxAttempts, if positive, limits the runs, the first included. It replaces
	// the client's default, and caps a Policy or the job's own limit.
	MaxAttempts int
	// RequireEncryption sends a job that is not encrypted to the dead set
	// without running it.
	RequireEncryption bool
}

// Handle registers the function that runs jobs of one type, with their JSON
// arguments decoded into a T.
//
// The function's error goes to the template, so it can use [retry.Permanent],
// [retry.After] and [retry.Snooze]. A panic is a failure like any other.
//
// Handle panics if the type has a handler already, or on an impossible argument.
func Handle[T any](w *Worker, jobType string, f func(ctx context.Context, job *Job[T]) error, config HandlerConfig) {
	must.Have(f != nil, "redisjob.Handle", "f")
	config.RequireEncryption = config.RequireEncryption || w.config.RequireEncryption
	err := errors.Join(store.CheckName("job type", jobType),
		notNegative("AttemptTimeout", config.AttemptTimeout), notNegative("MaxAttempts", config.MaxAttempts))
	if err == nil && config.RequireEncryption && w.config.Keyring.Primary() == "" {
		err = errors.New("RequireEncryption is set, and the worker has no Keyring")
	}
	if err != nil {
		panic("redisjob.Handle: " + err.Error())
	}
	h := &handler{config: config, template: inherit(config.Template, w.config.Template)}
	h.template.Name = cmp.Or(h.template.Name, jobType)
	h.template.AttemptTimeout = cmp.Or(config.AttemptTimeout, h.template.AttemptTimeout)
	h.concealed = shield(h.template.Listeners, w.config.Logger, true)
	h.template.Listeners = shield(h.template.Listeners, w.config.Logger, false)
	h.usual = h.policy(h.template.Policy, 0, 0)
	h.bind = func(info Info, args []byte) (call, error) {
		c := &typedCall[T]{f: f, job: Job[T]{Info: info}}
		return c, decodeArgs(args, &c.job.Args)
	}
	if _, taken := w.handlers.LoadOrStore(jobType, h); taken {
		panic(fmt.Sprintf("redisjob.Handle: the job type %q has a handler already", jobType))
	}
}

type handler struct {
	config   HandlerConfig
	template retry.Template
	// concealed replaces the template's listeners for an encrypted job.
	concealed []retry.Listener
	// usual is the policy for a job that brings no limit.
	usual retry.Policy
	bind  func(info Info, args []byte) (call, error)
}

const defaultAttempts = 26

// defaultBackOff waits n⁴ + 15 + 10n seconds after the nth failure.
var defaultBackOff = backoff.Func(func(attempt int) time.Duration {
	n := int64(min(attempt, 300)) // a Duration holds no more
	return time.Duration(n*n*n*n+15+10*n) * time.Second
})

// inherit returns own, with each unset field but the name taken from parent.
// Either may be nil.
func inherit(own, parent *retry.Template) (t retry.Template) {
	if own != nil {
		t.Name = own.Name
	}
	for _, from := range []*retry.Template{own, parent, {BackOff: defaultBackOff}} {
		if from == nil {
			continue
		}
		t.AttemptTimeout = cmp.Or(t.AttemptTimeout, from.AttemptTimeout)
		t.NoAttemptContext = t.NoAttemptContext || from.NoAttemptContext
		if t.Policy == nil {
			t.Policy = from.Policy
		}
		if t.BackOff == nil {
			t.BackOff = from.BackOff
		}
		if t.Listeners == nil {
			t.Listeners = from.Listeners
		}
	}
	return t
}

// policy applies the handler's, the job's and the client's limits to explicit,
// which may be nil.
func (h *handler) policy(explicit retry.Policy, jobLimit, clientDefault int) retry.Policy {
	limit := h.config.MaxAttempts
	if limit == 0 || jobLimit > 0 && jobLimit < limit {
		limit = jobLimit
	}
	switch {
	case explicit == nil:
		return policy.MaxAttempts(cmp.Or(limit, clientDefault, defaultAttempts))
	case limit > 0:
		return policy.All(explicit, policy.MaxAttempts(limit))
	}
	return explicit
}
