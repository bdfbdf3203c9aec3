package config_test

import (
	"fmt"
	"log"

	"github.com/retry/retry/classifier"
	"github.com/retry/retry/config"
)

func ExampleLoad() {
	path := "testdata/v1.yaml"

	file, err := config.Load(path, config.Options{
		Classifiers: map[string]classifier.Classifier{"rate_limited": classifier.Is(errRateLimited)},
	})
	if err != nil {
		log.Fatal(err)
	}
	payments, err := file.Template("payments")

	fmt.Println(payments.Name, payments.AttemptTimeout, err)
	// Output: payments 2s <nil>
}
