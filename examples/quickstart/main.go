// Command quickstart calls a flaky HTTP server, which it starts on loopback,
// and shows retries, a breaker that opens and closes, and a recovery.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/circuitbreaker"
	"github.com/retry/retry/policy"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	var failuresLeft atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if failuresLeft.Add(-1) >= 0 {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		fmt.Fprint(w, "42.00 (live)")
	}))
	defer server.Close()

	const openTimeout = time.Second
	breaker := circuitbreaker.New(circuitbreaker.Config{
		Failures:    5,
		OpenTimeout: openTimeout,
		OnChange:    func(c circuitbreaker.Change) { fmt.Fprintf(out, "  breaker: %s -> %s\n", c.From, c.To) },
	})
	template := &retry.Template{
		Name:           "price",
		Policy:         breaker.Policy(policy.Simple(3)),
		BackOff:        backoff.ExponentialRandom(20*time.Millisecond, 2, time.Second),
		AttemptTimeout: 2 * time.Second,
		Listeners:      []retry.Listener{{OnError: printFailure(out)}},
	}

	ask := func(scene string, times int) error {
		fmt.Fprintln(out, scene)
		for range times {
			price, err := retry.DoOrRecover(ctx, template,
				func(ctx context.Context) (string, error) { return get(ctx, server.URL) },
				func(_ context.Context, last error, _ int) (string, error) {
					fmt.Fprintf(out, "  recovering from: %v\n", last)
					return "41.50 (cached)", nil
				})
			if err != nil {
				return err
			}
			fmt.Fprintf(out, "  price: %s\n", price)
		}
		return nil
	}

	failuresLeft.Store(2)
	if err := ask("The server fails twice:", 1); err != nil {
		return err
	}
	failuresLeft.Store(1000)
	if err := ask("The server is down:", 3); err != nil {
		return err
	}
	failuresLeft.Store(0)
	time.Sleep(openTimeout)
	return ask("The server is back:", 1)
}

func printFailure(out io.Writer) func(context.Context, retry.Event) {
	return func(_ context.Context, e retry.Event) {
		next := "giving up"
		if e.Decision.Action == retry.Wait {
			next = fmt.Sprint("retrying in ", e.Decision.Wait.Round(time.Millisecond))
		}
		fmt.Fprintf(out, "  attempt %d: %v; %s\n", e.Attempt, e.Err, next)
	}
}

func get(ctx context.Context, url string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", retry.Permanent(err)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("status %s", resp.Status)
	}
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}
