package redisjob

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/retry/retry"
	"github.com/retry/retry/adapters/redisjob/internal/store"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/policy"
)

// A shift is one call of [Worker.Run].
type shift struct {
	*Worker
	consumers []*consumer
	// slots has a value for each job that could start. Whoever runs user code
	// for a job has taken one, so owning them all means that none runs. Receivers
	// are served in order, which is fair to the partitions.
	slots chan struct{}
	// stopping is closed when the shutdown begins.
	stopping <-chan struct{}
	// jobs is the parent of every handler's context.
	jobs       context.Context
	cancelJobs context.CancelCauseFunc
	probation  probation
	// hooks counts the reapers' calls of OnDeath.
	hooks sync.WaitGroup
	// claimed counts claims, to steer the choice among queues.
	claimed atomic.Uint64
	// complained is when failed housekeeping was last logged, in Unix seconds.
	complained atomic.Int64
}

func (w *Worker) newShift(ctx context.Context, partitions []*store.Partition) *shift {
	s := &shift{Worker: w, slots: make(chan struct{}, w.config.Concurrency), stopping: ctx.Done()}
	s.jobs, s.cancelJobs = context.WithCancelCause(context.WithoutCancel(ctx))
	s.free(w.config.Concurrency)
	blockable := store.Blockable(ctx, partitions)
	for i, p := range partitions {
		s.consumers = append(s.consumers, newConsumer(s, p, blockable[i]))
	}
	if slices.Contains(blockable, false) {
		w.config.Logger.WarnContext(ctx, "redisjob: the Redis client's PoolSize is below two connections a partition, "+
			"so the worker polls for new jobs", "interval", pollInterval)
	}
	return s
}

// work runs until ctx ends. It calls stop if a partition can never be served.
func (s *shift) work(ctx context.Context, stop func()) error {
	// The consumers outlive ctx, to keep the leases and settle the last jobs.
	link, cutLink := context.WithCancel(context.WithoutCancel(ctx))
	defer cutLink()
	var reapers, consumers sync.WaitGroup
	errs, closing := make([]error, len(s.consumers)), make(chan struct{})
	for i, c := range s.consumers {
		reapers.Go(func() { s.maintain(ctx, c.partition) })
		consumers.Go(func() {
			defer stop()
			errs[i] = c.run(link, closing)
		})
	}
	<-ctx.Done()
	reapers.Wait()

	hooksDone := make(chan struct{})
	go func() { s.hooks.Wait(); close(hooksDone) }()
	busy := s.config.Concurrency
	for _, wait := range []time.Duration{s.config.GracePeriod, s.patience()} {
		phase, cancel := context.WithTimeout(link, wait)
		busy -= s.collect(busy, phase.Done())
		select {
		case <-hooksDone:
		case <-phase.Done():
		}
		cancel()
		s.cancelJobs(ErrShutdown)
	}

	close(closing)
	defer time.AfterFunc(s.patience(), cutLink).Stop()
	consumers.Wait()
	err := errors.Join(errs...)
	if busy > 0 {
		err = errors.Join(err, fmt.Errorf("%d cancelled jobs have not ended", busy))
	}
	return failed("run ended, and left any jobs that it held for the lease's expiry to recover", err)
}

// claiming reports whether the worker takes new jobs.
func (s *shift) claiming() bool {
	select {
	case <-s.stopping:
		return false
	default:
		return !s.probation.active.Load()
	}
}

// take takes up to n free slots without waiting, and returns how many.
func (s *shift) take(n int) int {
	for i := range n {
		select {
		case <-s.slots:
		default:
			return i
		}
	}
	return n
}

// collect takes up to n slots as they come free, until done.
func (s *shift) collect(n int, done <-chan struct{}) int {
	got := s.take(n)
	for ; got < n; got++ {
		select {
		case <-s.slots:
		case <-done:
			return got
		}
	}
	return got
}

func (s *shift) free(n int) {
	for range n {
		s.slots <- struct{}{}
	}
}

// persist repeats a call to Redis until it succeeds or ctx ends. It logs the
// start and the end of an outage, and a reminder each minute.
func (w *Worker) persist(ctx context.Context, call func(context.Context) error) error {
	var logged time.Time
	t := retry.Template{
		Policy: policy.Always(), BackOff: backoff.ExponentialRandom(10*time.Millisecond, 2, w.beat()),
		AttemptTimeout: w.callTimeout(), NoAttemptContext: true,
	}
	err := t.Execute(ctx, func(attempt context.Context) error {
		err := call(attempt)
		if errors.Is(err, redis.ErrClosed) && w.store.Closed(attempt) {
			return retry.Permanent(err)
		}
		if err != nil && ctx.Err() == nil && time.Since(logged) > time.Minute {
			logged = time.Now()
			w.config.Logger.ErrorContext(ctx, "redisjob: a call to Redis failed, and will be repeated", "error", err)
		}
		return err
	})
	if err == nil && !logged.IsZero() {
		w.config.Logger.InfoContext(ctx, "redisjob: Redis answers again")
	}
	return err
}

// callTimeout gives up on a dead connection in time to renew the lease on another.
func (w *Worker) callTimeout() time.Duration { return max(w.patience(), time.Second) }
