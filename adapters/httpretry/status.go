package httpretry

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/retry/retry"
)

// A StatusError stands for a response, in policies, listeners and the errors
// of [Check].
type StatusError struct {
	_ [0]func() // not comparable, so it can gain a field of any type

	// Method and Host name the request.
	Method, Host string
	// StatusCode is the response's.
	StatusCode int
	// RetryAfter is the wait that the server asked for, uncapped, or zero.
	RetryAfter time.Duration
}

// Error returns text such as "GET example.com: 503 Service Unavailable".
func (e *StatusError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("%s %s: %d %s", e.Method, e.Host, e.StatusCode, http.StatusText(e.StatusCode)))
}

func statusError(req *http.Request, resp *http.Response) *StatusError {
	e := &StatusError{Method: "HTTP", Host: "response", StatusCode: resp.StatusCode, RetryAfter: retryAfter(resp.Header, time.Now())}
	if req != nil && req.URL != nil {
		e.Method, e.Host = cmp.Or(req.Method, http.MethodGet), req.URL.Host
	}
	return e
}

// retryAfter returns the wait that a response asks for, or zero if the header
// is missing, invalid, negative or in the past.
func retryAfter(header http.Header, now time.Time) time.Duration {
	value := strings.TrimSpace(header.Get("Retry-After"))
	if value != "" && strings.Trim(value, "0123456789") == "" {
		seconds, _ := strconv.ParseInt(value, 10, 64) // saturates if out of range
		return time.Duration(min(seconds, int64(math.MaxInt64/time.Second))) * time.Second
	}
	at, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	// The date is by the server's clock, which may differ from ours.
	if sent, err := http.ParseTime(header.Get("Date")); err == nil {
		now = sent
	}
	return max(at.Sub(now), 0)
}

// stopped records, in the context of a response's request, that a Transport
// gave up on that response. The context may be reused, so it names the response.
type (
	stopKey struct{}
	stopped struct {
		resp *http.Response
		err  *retry.Error
	}
)

// Check is [CheckCapped] with a limit of 24 hours.
func Check(resp *http.Response) error { return CheckCapped(resp, 24*time.Hour) }

// CheckCapped turns a response into an error for an enclosing template, such
// as a job's. It neither reads nor closes the body. The error holds a
// [*StatusError].
//
// A response that is worth retrying, by the rule of the [Transport] that
// returned it or else by [DefaultRule], carries its Retry-After, up to limit,
// as a lower bound for the next wait. If the Transport used up its attempts,
// policy.NotNested sees that. Any other status from 400 up is permanent, and
// the rest give nil.
func CheckCapped(resp *http.Response, limit time.Duration) error {
	var stop stopped
	if resp.Request != nil {
		stop, _ = resp.Request.Context().Value(stopKey{}).(stopped)
	}
	if stop.resp != resp && resp.StatusCode < http.StatusBadRequest {
		return nil
	}
	status := statusError(resp.Request, resp)
	wait := min(status.RetryAfter, limit)
	switch {
	case stop.resp == resp:
		if stop.err.Reason == retry.BreakerOpen {
			wait = max(wait, min(stop.err.RetryAfter, limit))
		}
		if !errors.As(stop.err, new(*StatusError)) { // GetBody failed after this response
			return retry.AtLeast(wait, errors.Join(status, stop.err))
		}
		return retry.AtLeast(wait, stop.err)
	case retryableStatus(resp.StatusCode):
		return retry.AtLeast(wait, status)
	}
	return retry.Permanent(status)
}
