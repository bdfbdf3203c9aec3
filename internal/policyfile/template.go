package policyfile

import (
	"slices"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/circuitbreaker"
	"github.com/retry/retry/policy"
)

func (d *decoder) template(name string, v value) *retry.Template {
	m := d.mapping(v)
	d.allow(m, slices.Concat(policyKeys, []string{"attempt_timeout", "backoff", "breaker", "budget"})...)
	d.rules = map[string]int{}
	t := &retry.Template{
		Name:           name,
		AttemptTimeout: optional(m, "attempt_timeout", d.duration),
		BackOff:        optional(m, "backoff", d.backOff),
	}

	var backOffs []backoff.Rule
	p := d.policy(m, &backOffs)
	breaker := optional(m, "breaker", func(v value) *circuitbreaker.Breaker { return d.breaker(name, v) })
	budget := optional(m, "budget", d.budget)
	if len(backOffs) > 0 && t.BackOff == nil {
		d.fail(v, "a rule has a backoff, so the template needs one for the other errors")
	}
	// With no policy at all, the place where the template runs supplies one. It
	// cannot supply half of one, and retrying for ever must be asked for.
	if !p.limited && !d.env.Unlimited && (p.Policy != nil || breaker != nil || budget != nil) {
		d.fail(v, "nothing limits the attempts; set timeout or max_attempts, which may be \"unlimited\"")
	}
	if d.err != nil {
		return nil
	}

	t.Policy = p.Policy
	if t.Policy == nil && d.env.Unlimited {
		t.Policy = policy.Always()
	}
	if budget != nil {
		t.Policy = budget.Policy(t.Policy)
	}
	if breaker != nil {
		t.Policy = breaker.Policy(t.Policy)
	}
	if len(backOffs) > 0 {
		t.BackOff = backoff.ByError(t.BackOff, backOffs...)
	}
	return t
}

func (d *decoder) breaker(name string, v value) *circuitbreaker.Breaker {
	m := d.mapping(v)
	d.allow(m, "failures", "failure_rate", "window", "open_timeout", "reset_timeout", "probes", "match", "except", "wait")
	config := circuitbreaker.Config{
		Name:     name,
		Failures: optional(m, "failures", d.count),
		FailureRate: optional(m, "failure_rate", func(v value) float64 {
			return d.number(v, "a share above 0 and up to 1", func(n float64) bool { return n > 0 && n <= 1 })
		}),
		Window:       optional(m, "window", d.count),
		OpenTimeout:  optional(m, "open_timeout", d.duration),
		ResetTimeout: optional(m, "reset_timeout", d.duration),
		Probes:       optional(m, "probes", d.count),
		Match:        d.selection(m),
		Wait:         optional(m, "wait", d.flag),
		OnChange:     d.env.OnChange,
	}
	if config.Window > 0 && config.FailureRate == 0 {
		d.fail(m.entries["window"], "it has no effect without failure_rate")
	}
	if d.err != nil {
		return nil
	}
	return circuitbreaker.New(config)
}

func (d *decoder) budget(v value) *policy.Budget {
	m := d.mapping(v)
	d.allow(m, "ratio", "burst", "refill")
	config := policy.BudgetConfig{
		Ratio: optional(m, "ratio", func(v value) float64 {
			return d.number(v, "a number above 0, such as 0.1", func(n float64) bool { return n > 0 })
		}),
		Burst:  optional(m, "burst", d.count),
		Refill: optional(m, "refill", d.duration),
	}
	if d.err != nil {
		return nil
	}
	return policy.NewBudget(config)
}
