package httpretry

import (
	"bytes"
	"context"
	"io"
	"time"
)

// A body that is longer or slower than this costs more than the connection
// that draining it would save.
const (
	drainBytes = 64 << 10
	drainTime  = 250 * time.Millisecond
)

// heldBody is the body of a response that will probably be discarded. It reads
// ahead in the background and keeps what it read, so it is still whole if it
// is handed to the caller after all.
type heldBody struct {
	body    io.ReadCloser
	started time.Time
	done    chan struct{} // closed when ahead and err are final
	ahead   bytes.Buffer
	err     error // what ended the reading ahead; nil if the limit did
}

func hold(body io.ReadCloser) *heldBody {
	h := &heldBody{body: body, started: time.Now(), done: make(chan struct{})}
	go func() {
		defer close(h.done)
		// One byte more, so that a body of exactly the limit reaches its end.
		_, h.err = io.CopyN(&h.ahead, body, drainBytes+1)
	}()
	return h
}

func (h *heldBody) Read(p []byte) (int, error) {
	<-h.done
	switch {
	case h.ahead.Len() > 0:
		return h.ahead.Read(p)
	case h.err != nil:
		return 0, h.err
	}
	return h.body.Read(p)
}

func (h *heldBody) Close() error {
	err := h.body.Close() // interrupts the reading ahead
	<-h.done
	return err
}

// whole reports whether the body was read ahead to its end before the request's
// context ended, which also ends the reading. h may be nil.
func (h *heldBody) whole() bool {
	if h == nil {
		return false
	}
	select {
	case <-h.done:
		return h.err == io.EOF
	case <-time.After(drainTime): // a Base whose bodies ignore the context
		return false
	}
}

// discard lets the draining finish, within its time, and closes the body.
func (h *heldBody) discard(ctx context.Context) {
	ctx, cancel := context.WithDeadline(ctx, h.started.Add(drainTime))
	defer cancel()
	select {
	case <-h.done:
	case <-ctx.Done():
	}
	h.Close()
}
