package retry_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/retry/retry"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	errA = errors.New("error A")
	errB = errors.New("error B")
)

const (
	ms  = time.Millisecond
	sec = time.Second
)

// run runs a named subtest on a virtual clock.
func run(t *testing.T, name string, test func(t *testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// gaveUp checks that err is the error of a template that stopped as described.
func gaveUp(t *testing.T, err error, reason retry.Reason, attempts int) *retry.Error {
	t.Helper()
	e, ok := err.(*retry.Error)
	require.True(t, ok, "want a *retry.Error, got %v", err)
	require.Equal(t, reason, e.Reason, "%v", err)
	require.Equal(t, attempts, e.Attempts, "%v", err)
	return e
}

func withTimeout(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// hang is an operation that lasts as long as its context.
func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}
