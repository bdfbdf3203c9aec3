package httpretry

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
)

type idempotentKey struct{}

// Idempotent returns a context whose requests may be repeated whatever their
// method. Use it where you know that a second POST does no harm.
func Idempotent(ctx context.Context) context.Context {
	return context.WithValue(ctx, idempotentKey{}, true)
}

// harmless reports whether the server may receive req twice.
func (t *Transport) harmless(req *http.Request) bool {
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete, "QUERY":
		return true
	}
	return t.AssumeIdempotent || req.Header.Get("Idempotency-Key") != "" || req.Context().Value(idempotentKey{}) != nil
}

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

// A witness watches an attempt for proof that the request never left.
type witness struct{ asked, connected atomic.Bool }

func (w *witness) watch(ctx context.Context) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { w.asked.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { w.connected.Store(true) },
	})
}

// neverSent reports whether the attempt that failed with err had no connection
// to write to. From a Base that reports no trace, only a failed dial is proof.
func (w *witness) neverSent(err error) bool {
	if w.connected.Load() {
		return false
	}
	op, ok := errors.AsType[*net.OpError](err)
	return w.asked.Load() || ok && op.Op == "dial"
}
