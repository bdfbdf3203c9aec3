package circuitbreaker_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/retry/retry"
	"github.com/retry/retry/circuitbreaker"
	"github.com/retry/retry/policy"
)

func query(context.Context) error { return errors.New("no route") }

func ExampleBreaker_Policy() {
	b := circuitbreaker.New(circuitbreaker.Config{
		Failures: 5,
		OnChange: func(c circuitbreaker.Change) { fmt.Println(c.From, "->", c.To) },
	})
	t := &retry.Template{Policy: b.Policy(policy.Simple(3))}

	for range 3 {
		fmt.Println(t.Execute(context.Background(), query))
	}
	// Output:
	// retry: exhausted after 3 attempts: no route
	// closed -> open
	// retry: breaker open after 2 attempts: no route
	// retry: breaker open
}

func ExampleGroup() {
	ctx := context.Background()

	shards := circuitbreaker.NewGroup(circuitbreaker.Config{Failures: 1}, 1000)
	err := shards.Get("eu-1").Execute(ctx, query)

	fmt.Println(err, shards.Get("eu-1").State(), shards.Get("us-1").State())
	// Output: no route open closed
}
