// Package otellistener reports retries, breakers and queues to OpenTelemetry.
//
// Make one [Telemetry] with [New], and give its [Telemetry.Listener] to your
// templates. [Inject] and [Extract] carry trace context through the queues.
//
// Label sets are bounded, and no error's text is ever recorded.
package otellistener

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/retry/retry"
	"github.com/retry/retry/circuitbreaker"
)

// Config says where telemetry goes. The zero value uses the global providers.
type Config struct {
	_ [0]func() // not comparable, so it can gain a field of any type

	// MeterProvider makes the instruments.
	MeterProvider metric.MeterProvider
	// TracerProvider makes a span for a retry in a queue, where the trace's
	// own span has ended in another process.
	TracerProvider trace.TracerProvider
	// MaxNames is how many different templates, breakers, queues and reasons,
	// each, get a label value of their own. The rest share "_other". The
	// default is 100.
	MaxNames int
}

// Telemetry holds the instruments. It is safe for concurrent use.
type Telemetry struct {
	meter  metric.Meter
	tracer trace.Tracer

	attempts, giveUps, postponements, changes, deaths metric.Int64Counter
	waits                                             metric.Float64Histogram

	templates, breakers, queues, reasons *names
	breakerStates                        sync.Map // label value → circuitbreaker.State
}

const scope = "github.com/retry/retry/listener/otellistener"

// New creates the instruments.
func New(config Config) (*Telemetry, error) {
	if config.MaxNames < 0 {
		return nil, fmt.Errorf("otellistener: MaxNames is %d", config.MaxNames)
	}
	if config.MeterProvider == nil {
		config.MeterProvider = otel.GetMeterProvider()
	}
	if config.TracerProvider == nil {
		config.TracerProvider = otel.GetTracerProvider()
	}
	bounded := func() *names { return &names{limit: cmp.Or(config.MaxNames, 100), seen: map[string]string{}} }
	t := &Telemetry{
		meter: config.MeterProvider.Meter(scope), tracer: config.TracerProvider.Tracer(scope),
		templates: bounded(), breakers: bounded(), queues: bounded(), reasons: bounded(),
	}

	var errs []error
	counter := func(name, unit, description string) metric.Int64Counter {
		c, err := t.meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return c
	}
	t.attempts = counter("retry.attempts", "{attempt}", "Runs of an operation, by outcome.")
	t.giveUps = counter("retry.give_ups", "{execution}", "Executions that stopped, by reason.")
	t.postponements = counter("retry.postponements", "{delivery}", "Deliveries put off with no attempt spent, by reason.")
	t.changes = counter("retry.breaker.changes", "{change}", "Changes of a breaker's state, by the new state.")
	t.deaths = counter("retry.queue.deaths", "{item}", "Jobs and messages that became dead letters, by reason.")

	var waitsErr error
	t.waits, waitsErr = t.meter.Float64Histogram("retry.wait", metric.WithUnit("s"),
		metric.WithDescription("Waits planned after a failure or a snooze."),
		metric.WithExplicitBucketBoundaries(0, 0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800, 3600, 21600, 86400))
	_, stateErr := t.meter.Int64ObservableGauge("retry.breaker.state", metric.WithInt64Callback(t.observeBreakers),
		metric.WithDescription("1 for the state that a breaker is in, and 0 for the others."))
	if err := errors.Join(append(errs, waitsErr, stateErr)...); err != nil {
		return nil, fmt.Errorf("otellistener: %w", err)
	}
	return t, nil
}

// Listener returns a listener that records attempts, waits, postponements and
// give-ups, and adds an event named "retry" to the current span for each retry.
func (t *Telemetry) Listener() retry.Listener {
	return retry.Listener{
		OnSuccess: func(ctx context.Context, e retry.Event) {
			t.attempts.Add(ctx, 1, metric.WithAttributes(t.template(e), outcomeKey.String("success")))
		},
		OnError: t.failed,
		OnClose: t.closed,
	}
}

func (t *Telemetry) failed(ctx context.Context, e retry.Event) {
	d, outcome := e.Decision, "failure"
	if d.Action == retry.Wait && d.Reason != "" {
		return // a postponement, which closed records
	}
	if d.State.Snoozed {
		outcome = "snooze"
	} else if _, panicked := errors.AsType[*retry.PanicError](e.Err); panicked {
		outcome = "panic"
	}
	template := t.template(e)
	t.attempts.Add(ctx, 1, metric.WithAttributes(template, outcomeKey.String(outcome)))
	if d.Action == retry.Wait {
		t.waits.Record(ctx, d.Wait.Seconds(), metric.WithAttributes(template))
		t.addEvent(ctx, e, outcome)
	}
}

func (t *Telemetry) closed(ctx context.Context, e retry.Event) {
	d, counter := e.Decision, t.giveUps
	switch {
	case e.Panicked:
		t.attempts.Add(ctx, 1, metric.WithAttributes(t.template(e), outcomeKey.String("panic")))
		return
	case d.Reason == "":
		return
	case d.Action == retry.Wait:
		counter = t.postponements
	}
	counter.Add(ctx, 1, metric.WithAttributes(t.template(e), t.reason(d.Reason)))
}

// OnBreakerChange records a breaker's change of state. Pass it as the OnChange
// of a breaker or group. A breaker that has never opened has no series.
func (t *Telemetry) OnBreakerChange(c circuitbreaker.Change) {
	name := t.breakers.label(c.Name)
	t.changes.Add(context.Background(), 1, metric.WithAttributes(breakerKey.String(name), stateKey.String(string(c.To))))
	if name != other { // many breakers have no one state
		t.breakerStates.Store(name, c.To)
	}
}

func (t *Telemetry) observeBreakers(_ context.Context, o metric.Int64Observer) error {
	for name, current := range t.breakerStates.Range {
		for _, state := range []circuitbreaker.State{circuitbreaker.Closed, circuitbreaker.Open, circuitbreaker.HalfOpen} {
			var value int64
			if current == state {
				value = 1
			}
			o.Observe(value, metric.WithAttributes(breakerKey.String(name.(string)), stateKey.String(string(state))))
		}
	}
	return nil
}
