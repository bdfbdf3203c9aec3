package httpretry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/marker"
)

// exchange is the attempts at one request.
type exchange struct {
	transport *Transport
	req       *http.Request
	timeout   time.Duration
	backOff   retry.BackOff

	started bool // Base has had req.Body, and so closes it
	// resp is the latest attempt's response. It is kept through the wait, as
	// the next attempt may never be admitted.
	resp *http.Response
	held *heldBody // the body of resp, once a wait has begun
}

func (x *exchange) run(template *retry.Template) (resp *http.Response, err error) {
	defer func() { // also on a panic
		if !x.started && x.req.Body != nil {
			x.req.Body.Close()
		}
		if resp == nil && x.resp != nil {
			x.resp.Body.Close()
		}
	}()
	x.backOff, template.BackOff = template.BackOff, x

	ctx := x.req.Context()
	stop, failed := errors.AsType[*retry.Error](template.Execute(ctx, x.attempt))
	switch {
	case !failed:
		return x.resp, nil
	case x.resp == nil, ctx.Err() != nil && !x.held.whole():
		// The end of the context took the rest of the body with it.
		return nil, stop
	}
	x.resp.Request = x.req.WithContext(context.WithValue(ctx, stopKey{}, stopped{x.resp, stop}))
	return x.resp, nil
}

// Wait stands in front of the back-off, which is asked just before a wait. It
// starts reading the response's body, so that the connection is free for others
// in the meantime. A listener could do so too, at a cost to every request.
func (x *exchange) Wait(f retry.Failure) time.Duration {
	if x.resp != nil && x.held == nil {
		x.held = hold(x.resp.Body)
		x.resp.Body = x.held
	}
	return x.backOff.Wait(f)
}

func (x *exchange) attempt(ctx context.Context) error {
	body := x.req.Body
	if x.started && hasBody(x.req) {
		var err error
		if body, err = x.req.GetBody(); err != nil {
			return marker.Halt(marker.Rejected, fmt.Errorf("httpretry: GetBody: %w", err))
		}
	}
	if x.held != nil {
		x.held.discard(ctx)
	}
	x.resp, x.held, x.started = nil, nil, true

	var w *witness
	if !x.transport.harmless(x.req) {
		w = new(witness)
		ctx = w.watch(ctx)
	}
	req := x.req.WithContext(ctx)
	req.Body = body
	resp, err := send(x.transport.base(), req, x.timeout) //nolint:bodyclose // kept in x.resp, which run answers for
	if x.resp = resp; err != nil && hungUp(err) {
		err = hangUp{err}
	}
	return x.judge(req, err, w)
}

// judge returns what the template is told of an attempt. w is nil if the
// request is harmless.
func (x *exchange) judge(req *http.Request, err error, w *witness) error {
	if err != nil && req.Context().Err() != nil {
		return err // a breaker must see a deadline as one, whatever its cause is called
	}
	if !x.transport.failed(req, x.resp, err) {
		if err != nil {
			return marker.Halt(marker.Rejected, err)
		}
		return nil
	}

	repeatable := (w == nil || err != nil && w.neverSent(err)) && (!hasBody(x.req) || x.req.GetBody != nil)
	if err == nil {
		status := statusError(req, x.resp)
		repeatable = repeatable && status.RetryAfter <= positiveOr(x.transport.MaxRetryAfter, time.Minute)
		err = retry.AtLeast(status.RetryAfter, status)
	}
	if !repeatable {
		return marker.Halt(marker.Unrepeatable, err)
	}
	return err
}
