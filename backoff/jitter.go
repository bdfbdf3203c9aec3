package backoff

import (
	"encoding/binary"
	"math/rand/v2"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/engine"
	"github.com/retry/retry/internal/must"
)

// Uniform waits a uniformly random time in [min, max].
func Uniform(min, max time.Duration) retry.BackOff {
	must.Be(min >= 0, "backoff.Uniform", "min", "at least 0", min)
	must.Be(min <= max, "backoff.Uniform", "min", "at most max", min)
	return stock(func(f retry.Failure) time.Duration { return between(f, min, max) })
}

// FullJitter waits a uniformly random time in [0, d], where d is the wait of b.
// It spreads clients the most.
func FullJitter(b retry.BackOff) retry.BackOff {
	must.Have(b != nil, "backoff.FullJitter", "b")
	return over(func(f retry.Failure) time.Duration { return between(f, 0, max(b.Wait(f), 0)) }, b)
}

// EqualJitter waits a uniformly random time in [d/2, d], where d is the wait
// of b. It never retries at once.
func EqualJitter(b retry.BackOff) retry.BackOff {
	must.Have(b != nil, "backoff.EqualJitter", "b")
	return over(func(f retry.Failure) time.Duration {
		d := max(b.Wait(f), 0)
		return between(f, d-d/2, d)
	}, b)
}

// Decorrelated waits a uniformly random time between initial and three times
// the last wait, or max if that is less. The first wait is in [initial,
// 3×initial].
func Decorrelated(initial, max time.Duration) retry.BackOff {
	must.Be(initial > 0, "backoff.Decorrelated", "initial", "positive", initial)
	must.Be(max >= initial, "backoff.Decorrelated", "max", "at least initial", max)
	return stock(func(f retry.Failure) time.Duration {
		last := f.LastWait
		if last < initial {
			last = initial
		}
		if last > max/3 {
			return between(f, initial, max)
		}
		return between(f, initial, 3*last)
	})
}

// Seeded makes the jitter of the stock back-offs in b repeatable, for tests
// and simulations. Each wait then depends on the seed and the failure alone,
// so every execution waits alike: give each simulated client its own seed.
func Seeded(seed uint64, b retry.BackOff) retry.BackOff {
	must.Have(b != nil, "backoff.Seeded", "b")
	return over(func(f retry.Failure) time.Duration {
		// ChaCha8 gives unrelated streams for neighbouring seeds.
		var key [32]byte
		binary.LittleEndian.PutUint64(key[:], seed)
		binary.LittleEndian.PutUint64(key[8:], uint64(f.Attempt))
		source := rand.New(rand.NewChaCha8(key))
		engine.SetDraw(&f, func(n uint64) uint64 { return source.Uint64N(n + 1) })
		return b.Wait(f)
	}, b)
}

// between returns a time in [low, high], where 0 <= low <= high.
func between(f retry.Failure, low, high time.Duration) time.Duration {
	return low + time.Duration(engine.Draw(f, uint64(high-low)))
}
