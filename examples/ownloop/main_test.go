package main

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEachTaskReachesItsOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		require.NoError(t, run(t.Context(), &out))
		assert.Equal(t, `flaky: again in 100ms, with {"v":1,"attempts":1,"started":"2000-01-01T00:00:00Z","last_wait":"100ms"}
invalid: dead: retry: not retryable after 1 attempt: no such account
hopeless: again in 100ms, with {"v":1,"attempts":1,"started":"2000-01-01T00:00:00Z","last_wait":"100ms"}
flaky: done
hopeless: again in 200ms, with {"v":1,"attempts":2,"started":"2000-01-01T00:00:00Z","last_wait":"200ms"}
hopeless: dead: retry: exhausted after 3 attempts: connection reset
`, out.String())
	})
}
