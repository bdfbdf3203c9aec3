package classifier

import (
	"context"
	"errors"
	"io"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"
	"syscall"
)

// Network matches the network errors that may pass by themselves: timeouts,
// refused, reset and broken connections and HTTP/2 streams, unreachable hosts, replies that were
// cut short, and DNS servers that did not answer.
//
// It does not match a name that does not exist, a malformed address, a
// certificate or TLS alert, a connection that this process closed, or a
// cancellation.
func Network() Classifier { return Func(transient) }

func transient(err error) bool {
	switch e := err.(type) {
	case *net.DNSError:
		return !e.IsNotFound && !errors.Is(e, context.Canceled)
	case *net.OpError:
		// Going by the failed system call, not its number, also covers Windows.
		_, fromSystem := errors.AsType[*os.SyscallError](e.Err)
		return e.Timeout() || fromSystem && e.Op != "listen" && !errors.Is(e, os.ErrPermission)
	case *url.Error:
		// A bare io.EOF is the normal end of input; here the server hung up.
		return errors.Is(e.Err, io.EOF)
	case syscall.Errno:
		switch e {
		case syscall.ECONNRESET, syscall.ECONNREFUSED, syscall.ECONNABORTED, syscall.EPIPE,
			syscall.EHOSTUNREACH, syscall.ENETUNREACH, syscall.ENETDOWN, syscall.ETIMEDOUT:
			return true
		}
		return false
	case interface{ Timeout() bool }:
		return e.Timeout()
	}
	return err == io.ErrUnexpectedEOF || errors.Unwrap(err) == nil &&
		slices.ContainsFunc(brokenHTTP, func(text string) bool { return strings.HasPrefix(err.Error(), text) })
}

// net/http gives these errors no exported type or value, only their text.
var brokenHTTP = []string{
	"http: server closed idle connection",
	"http2: client conn", // lost, closed, not usable or not established
	"http2: server sent GOAWAY",
	"http2: Transport received GOAWAY",
	"http2: Transport received Server's graceful shutdown GOAWAY",
	"http2: Transport: cannot retry err",
	"stream error: stream ID",
}
