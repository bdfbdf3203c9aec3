package keyring_test

import (
	"fmt"
	"log"
	"os"

	"github.com/retry/retry/adapters/keyring"
)

func ExampleParse() {
	keys, err := keyring.Parse(os.Getenv("RETRY_KEYS")) // "2027-01:base64,2026-07:base64"
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("encrypting with", keys.Primary())
}
