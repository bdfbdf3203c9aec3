package amqpconn

import (
	"context"
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
)

func TestWhichReplyCodesMayBeRepeated(t *testing.T) {
	for code, want := range map[int]bool{
		311: true, 320: true, 541: true,
		403: false, 404: false, 405: false, 406: false, 501: false, 503: false, 530: false, 540: false,
	} {
		assert.Equal(t, want, repeatable(fmt.Errorf("call: %w", &amqp.Error{Code: code, Server: true})), code)
	}
	for err, want := range map[error]bool{
		amqp.ErrClosed: true, context.DeadlineExceeded: true,
		amqp.ErrChannelMax: false, amqp.ErrCredentials: false, ErrRejected: false, transient{ErrClosed}: false,
	} {
		assert.Equal(t, want, repeatable(err), err)
	}
}

func FuzzURLErrorsQuoteNothing(f *testing.F) {
	for _, password := range []string{"plain", "a/b", "1/b", "a@b/c", "%zz", "a b", "#", "?x=y"} {
		f.Add(password)
	}
	f.Fuzz(func(t *testing.T, password string) {
		nodes, err := parseNodes(Config{URLs: []string{"amqp://user:" + password + "MARK@127.0.0.1:1/"}})
		if err != nil {
			assert.False(t, strings.Contains(err.Error(), "MARK"), err)
			return
		}
		assert.Equal(t, "127.0.0.1:1", nodes[0].addr)
	})
}
