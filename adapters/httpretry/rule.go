package httpretry

import (
	"io"
	"net"
	"net/http"

	"github.com/retry/retry/classifier"
)

// DefaultRule accepts connection errors, timeouts, and the statuses 408, 429,
// 500, 502, 503 and 504. It rejects everything else, such as a certificate
// error or an unknown scheme. A replacement can call it for the cases that it
// does not care about.
func DefaultRule(_ *http.Request, resp *http.Response, err error) bool {
	if err != nil {
		return connectionError(err)
	}
	return retryableStatus(resp.StatusCode)
}

func retryableStatus(code int) bool {
	switch code {
	case http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusInternalServerError,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	}
	return false
}

var (
	// When a server hangs up, net/http reports a bare EOF, or closes the socket
	// and reports that. Elsewhere neither is a network fault.
	hungUp          = classifier.Is(io.EOF, net.ErrClosed)
	connectionError = classifier.Any(classifier.Network(), hungUp)
)

// hangUp shows such an error to [classifier.Network] as a reply that was cut short.
type hangUp struct{ error }

func (h hangUp) Unwrap() []error { return []error{h.error, io.ErrUnexpectedEOF} }
