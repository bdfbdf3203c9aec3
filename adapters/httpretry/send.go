package httpretry

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"
)

// send makes one attempt. A positive timeout limits it up to the response
// headers. It returns a response, which has a body, or an error, never both.
func send(base http.RoundTripper, req *http.Request, timeout time.Duration) (*http.Response, error) {
	if timeout <= 0 {
		return roundTrip(base, req)
	}
	ctx, cancel := context.WithCancel(req.Context())
	timer := time.AfterFunc(timeout, cancel)
	resp, err := roundTrip(base, req.WithContext(ctx))
	switch {
	case !timer.Stop():
		if resp != nil {
			resp.Body.Close() // it came too late: its context has ended
		}
		return nil, fmt.Errorf("httpretry: no response headers within %v: %w", timeout, context.DeadlineExceeded)
	case err != nil, resp.Body == http.NoBody, resp.StatusCode == http.StatusSwitchingProtocols:
		// An upgraded connection belongs to the caller and outlives the context.
		cancel()
	default:
		resp.Body = &releasingBody{resp.Body, cancel}
	}
	return resp, err
}

func roundTrip(base http.RoundTripper, req *http.Request) (*http.Response, error) {
	resp, err := base.RoundTrip(req)
	switch {
	case err != nil:
		return nil, err
	case resp == nil:
		return nil, fmt.Errorf("httpretry: %T returned neither a response nor an error", base)
	case resp.Body == nil: // http.Client tolerates this of a RoundTripper
		resp.Body = http.NoBody
	}
	return resp, nil
}

// releasingBody ends an attempt's context once the body is done with, so that
// contexts do not pile up under a long-lived parent.
type releasingBody struct {
	io.ReadCloser
	release context.CancelFunc
}

func (b *releasingBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}
