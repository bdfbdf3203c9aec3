package otellistener

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/retry/retry"
)

// Inject writes the W3C trace context of ctx into carrier. Pass it as the
// Inject of a queue adapter's sender. It leaves baggage out, since the carrier
// is stored in the clear even beside encrypted work.
func Inject(ctx context.Context, carrier map[string]string) {
	propagation.TraceContext{}.Inject(ctx, propagation.MapCarrier(carrier))
}

// Extract returns ctx with the trace context that [Inject] wrote. Pass it as
// the Extract of a worker or consumer: every attempt then joins the sender's trace.
func Extract(ctx context.Context, carrier map[string]string) context.Context {
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier(carrier))
}

func (t *Telemetry) addEvent(ctx context.Context, e retry.Event, outcome string) {
	span := trace.SpanFromContext(ctx)
	if span.SpanContext().IsRemote() {
		// The sender's span cannot take an event, so a child of it does.
		_, span = t.tracer.Start(ctx, "retry")
		defer span.End()
	}
	if !span.IsRecording() {
		return
	}
	attributes := []attribute.KeyValue{
		attribute.String("retry.template", e.Name),
		attribute.Int("retry.attempt", e.Attempt),
		attribute.String("retry.outcome", outcome),
		attribute.Float64("retry.wait", e.Decision.Wait.Seconds()),
	}
	if !e.Decision.State.Snoozed {
		attributes = append(attributes, attribute.String("error.type", rootType(e.Err)))
	}
	span.AddEvent("retry", trace.WithAttributes(attributes...))
}

// rootType names the innermost error of a chain. Its text could hold secrets.
func rootType(err error) string {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return fmt.Sprintf("%T", err)
}
