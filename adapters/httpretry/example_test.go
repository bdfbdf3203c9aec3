package httpretry_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/adapters/httpretry"
	"github.com/retry/retry/circuitbreaker"
	"github.com/retry/retry/policy"
)

func Example() {
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) < 3 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()

	client := &http.Client{Transport: &httpretry.Transport{
		Template: &retry.Template{Policy: policy.Simple(4), AttemptTimeout: 5 * time.Second},
	}}

	resp, err := client.Get(server.URL)
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status, "after", requests.Load(), "requests")
	// Output: 200 OK after 3 requests
}

func ExampleTransport_perHost() {
	server := httptest.NewServer(status(http.StatusBadGateway))
	defer server.Close()

	transport := &httpretry.Transport{PerHost: func(host string) *retry.Template {
		breaker := circuitbreaker.New(circuitbreaker.Config{Name: host, Failures: 3})
		budget := policy.NewBudget(policy.BudgetConfig{})
		return &retry.Template{Policy: breaker.Policy(budget.Policy(policy.Simple(3)))}
	}}

	for range 2 {
		resp, err := transport.RoundTrip(httptest.NewRequest(http.MethodGet, server.URL, nil))
		if err != nil {
			fmt.Println(err)
			continue
		}
		fmt.Println(resp.Status)
		resp.Body.Close()
	}
	// Output:
	// 502 Bad Gateway
	// retry: breaker open
}

func ExampleCheck() {
	server := httptest.NewServer(status(http.StatusTooManyRequests, "Retry-After", "3600"))
	defer server.Close()
	client, url := &http.Client{Transport: &httpretry.Transport{}}, server.URL

	handler := func(ctx context.Context) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return retry.Permanent(err)
		}
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		return httpretry.Check(resp)
	}

	d := new(retry.Template).Attempt(context.Background(), retry.State{}, handler)
	fmt.Println(d.Action, d.Wait)
	// Output: wait 1h0m0s
}
