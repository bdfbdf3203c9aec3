package otellistener

import (
	"context"
	"fmt"

	"go.opentelemetry.io/otel/metric"

	"github.com/retry/retry"
)

// A Death is a job or message that became a dead letter.
type Death struct {
	_ [0]func() // not comparable, so it can gain a field of any type

	// Queue is its queue.
	Queue string
	// Reason says why it died.
	Reason retry.Reason
}

// RecordDeath counts a dead letter. Call it from a queue adapter's OnDeath.
func (t *Telemetry) RecordDeath(ctx context.Context, d Death) {
	t.deaths.Add(ctx, 1, metric.WithAttributes(queueKey.String(t.queues.label(d.Queue)), t.reason(d.Reason)))
}

// Depth is how much work a queue holds.
type Depth struct {
	_ [0]func() // not comparable, so it can gain a field of any type

	// Queue is its name. Work that an adapter counts for all queues together
	// can go under the empty name.
	Queue string
	// Ready is the work that could run now.
	Ready int
	// Scheduled is the work that is due later, retries included.
	Scheduled int
	// Dead is the dead letters.
	Dead int
}

// ObserveQueues reports what read returns, at each collection, until the
// registration is unregistered. Have read call a queue adapter's Stats.
func (t *Telemetry) ObserveQueues(read func(context.Context) ([]Depth, error)) (metric.Registration, error) {
	gauge, err := t.meter.Int64ObservableGauge("retry.queue.depth", metric.WithUnit("{item}"),
		metric.WithDescription("Jobs or messages in a queue, by state."))
	if err != nil {
		return nil, fmt.Errorf("otellistener: %w", err)
	}
	return t.meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		depths, err := read(ctx)
		if err != nil {
			return fmt.Errorf("otellistener: reading queue depths: %w", err)
		}
		// A gauge keeps the last value per label, so those that share one are added up.
		sums := map[[2]string]int{}
		for _, d := range depths {
			queue := t.queues.label(d.Queue)
			sums[[2]string{queue, "ready"}] += d.Ready
			sums[[2]string{queue, "scheduled"}] += d.Scheduled
			sums[[2]string{queue, "dead"}] += d.Dead
		}
		for labels, sum := range sums {
			o.ObserveInt64(gauge, int64(sum), metric.WithAttributes(queueKey.String(labels[0]), stateKey.String(labels[1])))
		}
		return nil
	}, gauge)
}
