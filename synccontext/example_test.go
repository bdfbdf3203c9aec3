package synccontext_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/retry/retry"
	"github.com/retry/retry/synccontext"
)

func Example() {
	ctx, t := context.Background(), &retry.Template{}
	send := func(offset int) (int, error) {
		if offset == 0 {
			return 512, errors.New("reset")
		}
		return 512, nil
	}

	var sent synccontext.Key[int]
	err := t.Execute(ctx, func(ctx context.Context) error {
		a, _ := synccontext.From(ctx)
		offset, _ := sent.Get(a)
		fmt.Println(a.Number(), a.PreviousError(), offset)
		n, err := send(offset)
		sent.Set(a, offset+n)
		return err
	})

	fmt.Println(err)
	// Output:
	// 1 <nil> 0
	// 2 reset 512
	// <nil>
}
