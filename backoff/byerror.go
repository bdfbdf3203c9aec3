package backoff

import (
	"slices"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/classifier"
	"github.com/retry/retry/internal/must"
)

// A Rule gives one kind of error a back-off of its own. Both fields are required.
type Rule struct {
	// Match selects the errors.
	Match classifier.Classifier
	// BackOff gives their waits. It sees the attempt number of the whole
	// execution.
	BackOff retry.BackOff
}

// ByError waits by the first rule that matches the error, or by fallback if
// none does.
func ByError(fallback retry.BackOff, rules ...Rule) retry.BackOff {
	const constructor = "backoff.ByError"
	must.Have(fallback != nil, constructor, "fallback")
	must.Have(len(rules) > 0, constructor, "rules")
	rules = slices.Clone(rules)
	inner := []retry.BackOff{fallback}
	for _, r := range rules {
		must.Have(r.Match != nil, constructor, "Match")
		must.Have(r.BackOff != nil, constructor, "BackOff")
		inner = append(inner, r.BackOff)
	}
	return over(func(f retry.Failure) time.Duration {
		for _, r := range rules {
			if r.Match(f.Err) {
				return r.BackOff.Wait(f)
			}
		}
		return fallback.Wait(f)
	}, inner...)
}
