package httpretry

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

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

var connectionError = classifier.Any(classifier.Network(), classifier.Is(io.EOF), classifier.Func(brokenConnection))

// net/http gives these errors no exported type or value, only their text.
var brokenConnectionTexts = []string{
	"http: server closed idle connection",
	"http2: client conn", // lost, closed, not usable or not established
	"http2: server sent GOAWAY",
	"http2: Transport received GOAWAY",
	"http2: Transport received Server's graceful shutdown GOAWAY",
	"http2: Transport: cannot retry err",
	"stream error: stream ID",
}

func brokenConnection(err error) bool {
	return errors.Unwrap(err) == nil &&
		slices.ContainsFunc(brokenConnectionTexts, func(text string) bool { return strings.HasPrefix(err.Error(), text) })
}
