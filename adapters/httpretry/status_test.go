package httpretry

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func TestRetryAfterIsReadInEveryForm(t *testing.T) {
	for value, want := range map[string]time.Duration{
		"120": 2 * time.Minute, " 007 ": 7 * time.Second, "99999999999999999999": 9223372036 * time.Second,
		"Sun, 01 Mar 2026 12:00:30 GMT": 30 * time.Second, "Sunday, 01-Mar-26 12:00:30 GMT": 30 * time.Second,
		"Sun Mar  1 12:00:30 2026": 30 * time.Second, "Sun, 01 Mar 2026 11:00:00 GMT": 0,
		"": 0, "0": 0, "-5": 0, "+5": 0, "1.5": 0, "1e3": 0, "soon": 0, "1 2": 0,
	} {
		assert.Equal(t, want, retryAfter(http.Header{"Retry-After": {value}}, noon), value)
	}
}

func TestARetryAfterDateGoesByTheServersClock(t *testing.T) {
	header := http.Header{"Date": {"Sun, 01 Mar 2026 09:00:00 GMT"}, "Retry-After": {"Sun, 01 Mar 2026 09:00:30 GMT"}}
	assert.Equal(t, 30*time.Second, retryAfter(header, noon))
}

func FuzzRetryAfter(f *testing.F) {
	f.Add("120", "")
	f.Add("Sun, 01 Mar 2026 12:00:30 GMT", "Sun Mar  1 12:00:00 2026")
	f.Fuzz(func(t *testing.T, value, date string) {
		assert.GreaterOrEqual(t, retryAfter(http.Header{"Retry-After": {value}, "Date": {date}}, noon), time.Duration(0))
	})
}
