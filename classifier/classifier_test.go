package classifier_test

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/url"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/classifier"
)

func TestClassifiersLookThroughWrappedAndJoinedErrors(t *testing.T) {
	err := fmt.Errorf("x: %w", errors.Join(
		&fs.PathError{Op: "open", Err: fs.ErrClosed}, fmt.Errorf("y: %w", &fs.PathError{Op: "read", Err: io.EOF})))
	op := func(name string) classifier.Classifier {
		return classifier.Func(func(e *fs.PathError) bool { return e.Op == name })
	}
	yes, no := classifier.Is(fs.ErrExist, io.EOF), classifier.Is(fs.ErrExist)
	for i, c := range []classifier.Classifier{
		yes, classifier.As[*fs.PathError](), op("open"), op("read"), classifier.Not(no), classifier.Any(no, yes), classifier.All(yes, yes),
	} {
		assert.True(t, c(err), i)
	}
	for i, c := range []classifier.Classifier{
		no, classifier.As[*net.OpError](), op("write"), classifier.Not(yes), classifier.Any(no, no), classifier.All(yes, no),
	} {
		assert.False(t, c(err), i)
	}
}

func TestEmptyAndNilArgumentsPanic(t *testing.T) {
	for i, construct := range []func(){
		func() { classifier.Is() }, func() { classifier.Is(nil) }, func() { classifier.Any() },
		func() { classifier.All(nil) }, func() { classifier.Not(nil) }, func() { classifier.Func[error](nil) },
	} {
		assert.Panics(t, construct, i)
	}
}

func TestNetworkMatchesWhatMayPass(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	_, inUse := net.Listen("tcp", l.Addr().String())
	require.NoError(t, l.Close())
	_, closed := l.Accept()
	_, refused := net.Dial("tcp", l.Addr().String())
	_, malformed := net.Dial("tcp", "127.0.0.1")

	transient := classifier.Network()
	for _, err := range []error{
		refused, syscall.ECONNRESET, io.ErrUnexpectedEOF, os.ErrDeadlineExceeded, context.DeadlineExceeded,
		&url.Error{Err: io.EOF}, &net.DNSError{IsTemporary: true},
	} {
		assert.True(t, transient(fmt.Errorf("x: %w", err)), "%v", err)
	}
	for _, err := range []error{
		inUse, closed, malformed, io.EOF, context.Canceled, syscall.ENOENT, errors.New("other"),
		&net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}}, &url.Error{Err: x509.UnknownAuthorityError{}},
		&net.OpError{Op: "remote error", Err: errors.New("tls: bad certificate")},
	} {
		require.Error(t, err)
		assert.False(t, transient(err), "%v", err)
	}
}
