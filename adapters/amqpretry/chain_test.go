package amqpretry_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/retry/retry"
	"github.com/retry/retry/adapters/amqpretry"
)

func TestLinksPassResultsOnAndOnlyMarkedOnesArePermanent(t *testing.T) {
	read := func(_ context.Context, m *amqpretry.Message) (string, error) {
		if len(m.Body) == 0 {
			return "", errBoom
		}
		return string(m.Body), nil
	}
	parse := func(_ context.Context, text string) (int, error) { return strconv.Atoi(text) }
	results := []error{nil, errBoom, retry.Snooze(time.Second), retry.After(time.Second, errBoom)}
	last := func(_ context.Context, n int) error { return results[n] }
	links := amqpretry.Then(read, amqpretry.NoRetry(parse))
	action := func(handler amqpretry.Handler, body string) retry.Action {
		err := handler(t.Context(), &amqpretry.Message{Publishing: amqp.Publishing{Body: []byte(body)}})
		return new(retry.Template).Next(retry.Input{Err: err}).Action
	}
	for body, want := range map[string][2]retry.Action{
		"": {retry.Wait, retry.Wait}, "x": {retry.Stop, retry.Stop}, "0": {retry.Done, retry.Done},
		"1": {retry.Wait, retry.Stop}, "2": {retry.Wait, retry.Wait}, "3": {retry.Wait, retry.Stop},
	} {
		assert.Equal(t, want[0], action(amqpretry.Chain(links, last), body), body)
		assert.Equal(t, want[1], action(amqpretry.Chain(links, amqpretry.NoRetryLast(last)), body), body)
	}
}
