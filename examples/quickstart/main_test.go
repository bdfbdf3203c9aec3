package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestShowsRetriesTheBreakerAndARecovery(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))
	story := []string{
		"attempt 2: status 503 Service Unavailable; retrying in", "price: 42.00", "exhausted after 3 attempts", "price: 41.50",
		"closed -> open", "breaker open", "half_open -> closed", "price: 42.00",
	}
	assert.Regexp(t, "(?s)"+strings.Join(story, ".*"), out.String())
}
