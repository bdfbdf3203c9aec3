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
	// ahead has room for all that is read ahead, and is closed at the end of it.
	ahead chan []byte
	done  chan struct{} // closed after ahead
	err   error         // what ended the reading ahead; nil if a limit did
	rest  []byte        // of the piece that Read took last
}

func hold(body io.ReadCloser) *heldBody {
	const mostPieces = 256
	h := &heldBody{body: body, started: time.Now(), ahead: make(chan []byte, mostPieces), done: make(chan struct{})}
	go func() {
		defer close(h.done)
		defer close(h.ahead)
		buf := make([]byte, 4<<10)
		// It goes past the limit, so that a body of exactly that size reaches its end.
		for total, pieces := 0, 0; h.err == nil && total <= drainBytes && pieces < mostPieces; pieces++ {
			var n int
			n, h.err = body.Read(buf)
			total += n
			h.ahead <- bytes.Clone(buf[:n])
		}
	}()
	return h
}

func (h *heldBody) Read(p []byte) (int, error) {
	for len(h.rest) == 0 {
		var more bool
		switch h.rest, more = <-h.ahead; {
		case more:
		case h.err != nil:
			return 0, h.err
		default:
			return h.body.Read(p)
		}
	}
	n := copy(p, h.rest)
	h.rest = h.rest[n:]
	return n, nil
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
