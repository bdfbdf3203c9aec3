package backoff_test

import (
	"errors"
	"fmt"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/classifier"
)

func ExampleByError() {
	errThrottled := errors.New("throttled")

	b := backoff.ByError(backoff.Default(),
		backoff.Rule{Match: classifier.Is(errThrottled), BackOff: backoff.Linear(time.Second, time.Second, time.Minute)})

	fmt.Println(b.Wait(retry.Failure{Err: errThrottled, Attempt: 3}))
	// Output: 3s
}
