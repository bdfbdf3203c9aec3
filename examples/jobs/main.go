// Command jobs shows a retry, a death, a replay and an encrypted job.
//
// It uses the Redis at REDIS_URL if that is set, and an embedded miniredis if
// not. On a real server it works in a namespace of its own, and removes it.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"log"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/retry/retry"
	"github.com/retry/retry/adapters/keyring"
	"github.com/retry/retry/adapters/redisjob"
	"github.com/retry/retry/backoff"
)

func main() {
	if err := run(os.Stdout, os.Getenv("REDIS_URL")); err != nil {
		log.Fatal(err)
	}
}

type order struct {
	Number int    `json:"number"`
	Card   string `json:"card,omitempty"`
}

// A shop is the application: it enqueues jobs, runs them and repairs them.
type shop struct {
	out       *log.Logger
	rdb       *redis.Client
	namespace string
	client    *redisjob.Client
	inspector *redisjob.Inspector

	printerFixed atomic.Bool
	failures     atomic.Int64
	// ended hears of each job that succeeds or dies.
	ended chan struct{}
}

func run(out io.Writer, url string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	s := &shop{out: log.New(out, "", 0), namespace: "example-" + rand.Text()[:8], ended: make(chan struct{}, 8)}
	disconnect, err := s.connect(ctx, url)
	if err != nil {
		return err
	}
	defer disconnect()
	worker, err := s.setUp()
	if err != nil {
		return err
	}

	working, stop := context.WithCancel(ctx)
	stopped := make(chan error)
	go func() { stopped <- worker.Run(working) }()
	err = s.tour(ctx)
	stop()
	return errors.Join(err, <-stopped)
}

func (s *shop) setUp() (*redisjob.Worker, error) {
	key, err := keyring.Generate("demo")
	if err != nil {
		return nil, err
	}
	keys, err := keyring.Parse(key)
	if err != nil {
		return nil, err
	}
	if s.client, err = redisjob.NewClient(s.rdb, redisjob.ClientConfig{Namespace: s.namespace, Keyring: keys}); err != nil {
		return nil, err
	}
	if s.inspector, err = redisjob.NewInspector(s.rdb, redisjob.InspectorConfig{Namespace: s.namespace}); err != nil {
		return nil, err
	}
	worker, err := redisjob.NewWorker(s.rdb, redisjob.WorkerConfig{
		Namespace: s.namespace,
		Keyring:   keys,
		// The default back-off starts at 26 seconds, which is long for a demonstration.
		Template:   &retry.Template{BackOff: backoff.Exponential(100*time.Millisecond, 2, time.Second)},
		Middleware: []redisjob.Middleware{s.report},
		OnDeath:    func(context.Context, redisjob.Dead) { s.ended <- struct{}{} },
		Logger:     slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return nil, err
	}
	redisjob.Handle(worker, "email", s.email, redisjob.HandlerConfig{})
	redisjob.Handle(worker, "label", s.label, redisjob.HandlerConfig{MaxAttempts: 2})
	redisjob.Handle(worker, "charge", s.charge, redisjob.HandlerConfig{RequireEncryption: true})
	return worker, nil
}

func (s *shop) email(_ context.Context, job *redisjob.Job[order]) error {
	if job.Attempt < 3 {
		return errors.New("the mail server is busy")
	}
	return nil
}

func (s *shop) label(context.Context, *redisjob.Job[order]) error {
	if !s.printerFixed.Load() {
		return errors.New("the printer is jammed")
	}
	return nil
}

func (s *shop) charge(_ context.Context, job *redisjob.Job[order]) error {
	s.out.Printf("  the handler sees the card %s", job.Args.Card)
	return nil
}

// report is a middleware that prints each run and counts the failures.
func (s *shop) report(ctx context.Context, job redisjob.Info, next func(context.Context) error) error {
	err := next(ctx)
	if err != nil {
		s.failures.Add(1)
		s.out.Printf("  %s, attempt %d: %v", job.Type, job.Attempt, err)
		return err
	}
	s.out.Printf("  %s, attempt %d: done", job.Type, job.Attempt)
	s.ended <- struct{}{}
	return nil
}
