package amqpretry

import (
	"context"
	"slices"

	"github.com/retry/retry"
)

const withheld = "withheld, since the message is encrypted"

// concealedError hides an error's text, and leaves it open to errors.Is and
// errors.As.
type concealedError struct {
	// reveal is a function so that printing the struct shows nothing.
	reveal func() error
}

func (concealedError) Error() string   { return withheld }
func (e concealedError) Unwrap() error { return e.reveal() }

func conceal(err error) error {
	if err == nil {
		return nil
	}
	return concealedError{func() error { return err }}
}

// concealing returns t with listeners that get errors without text, since
// listeners feed logs and traces, and an error may quote the plaintext.
func concealing(t retry.Template) *retry.Template {
	wrap := func(hook func(context.Context, retry.Event)) func(context.Context, retry.Event) {
		if hook == nil {
			return nil
		}
		return func(ctx context.Context, e retry.Event) {
			e.Err, e.Decision.Err = conceal(e.Err), conceal(e.Decision.Err)
			hook(ctx, e)
		}
	}
	t.Listeners = slices.Clone(t.Listeners)
	for i := range t.Listeners {
		l := &t.Listeners[i]
		l.OnError, l.OnSuccess, l.OnClose = wrap(l.OnError), wrap(l.OnSuccess), wrap(l.OnClose)
	}
	return &t
}
