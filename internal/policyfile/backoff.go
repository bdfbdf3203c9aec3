package policyfile

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
)

// BackOffKeys holds, for each kind of back-off, the keys that it takes.
var BackOffKeys = map[string][]string{
	"none":               {},
	"default":            {"seed"},
	"fixed":              {"initial", "jitter", "seed"},
	"linear":             {"initial", "step", "max", "jitter", "seed"},
	"exponential":        {"initial", "multiplier", "max", "jitter", "seed"},
	"exponential_random": {"initial", "multiplier", "max", "seed"},
	"uniform":            {"min", "max", "seed"},
	"decorrelated":       {"initial", "max", "seed"},
}

func (d *decoder) backOff(v value) retry.BackOff {
	var m mapping
	if d.err == nil && resolve(v.node).Kind == yaml.ScalarNode { // "backoff: none"
		m = mapping{value: v, entries: map[string]value{"kind": v}}
	} else {
		m = d.mapping(v)
	}
	// A misspelt "kind" should be reported as that, not as missing.
	d.allow(m, "kind", "initial", "step", "multiplier", "min", "max", "jitter", "seed")
	kind := d.choice(d.need(m, "kind"), slices.Sorted(maps.Keys(BackOffKeys))...)
	d.allow(m, append([]string{"kind"}, BackOffKeys[kind]...)...)

	jitter := optional(m, "jitter", func(v value) string {
		if kind == "exponential" {
			return d.choice(v, "none", "full", "equal", "decorrelated")
		}
		return d.choice(v, "none", "full", "equal")
	})
	b := d.curve(m, kind, jitter)
	seed := optional(m, "seed", d.seed)
	if d.err != nil {
		return nil
	}
	switch jitter {
	case "full":
		b = backoff.FullJitter(b)
	case "equal":
		b = backoff.EqualJitter(b)
	}
	if seed != nil {
		b = backoff.Seeded(*seed, b)
	}
	return b
}

// curve returns the back-off before full or equal jitter.
func (d *decoder) curve(m mapping, kind, jitter string) retry.BackOff {
	var low, high time.Duration
	lowKey := "initial"
	switch kind {
	case "none":
		return backoff.None()
	case "default":
		return backoff.Default()
	case "fixed":
		return backoff.Fixed(max(d.wait(d.need(m, lowKey)), 0))
	case "uniform":
		lowKey = "min"
		fallthrough
	case "linear":
		low = d.wait(d.need(m, lowKey))
	default:
		low = d.duration(d.need(m, lowKey))
	}
	if high = d.wait(d.need(m, "max")); high < low {
		d.fail(m.entries["max"], "%v is less than %s, %v", high, lowKey, low)
	}
	step := cmp.Or(optional(m, "step", d.duration), low)
	if kind == "linear" && step == 0 {
		d.need(m, "step")
	}
	multiplier := cmp.Or(optional(m, "multiplier", func(v value) float64 {
		return d.number(v, "a number above 1", func(n float64) bool { return n > 1 })
	}), 2)

	switch {
	case d.err != nil:
		return nil
	case kind == "uniform":
		return backoff.Uniform(low, high)
	case kind == "linear":
		return backoff.Linear(low, step, high)
	case kind == "exponential_random":
		return backoff.ExponentialRandom(low, multiplier, high)
	case kind == "decorrelated", jitter == "decorrelated":
		return backoff.Decorrelated(low, high)
	}
	return backoff.Exponential(low, multiplier, high)
}

func (d *decoder) seed(v value) *uint64 {
	s := d.text(v, "a whole number")
	seed, err := strconv.ParseUint(s, 10, 64)
	if err != nil {
		d.fail(v, "want a whole number, got %s", quote(s))
	}
	return &seed
}
