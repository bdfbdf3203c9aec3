package amqpconn

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A socket is one AMQP connection, from its handshake to its end.
type socket struct {
	raw     *amqp.Connection
	tcp     *corkedConn // nil if the connection is borrowed
	addr    string
	node    int
	blocked atomic.Bool
}

// drop ends the connection without a goodbye, which frees every call on it.
func (s *socket) drop() {
	if s.tcp != nil {
		s.tcp.Close()
	}
}

// A node is one URL. The URL itself is in a function, where no format verb can
// reach its password.
type node struct {
	addr string
	url  func() (string, amqp.URI)
}

func parseNodes(config Config) ([]node, error) {
	if len(config.URLs) == 0 {
		return nil, errors.New("amqpconn: URLs is empty")
	}
	nodes := make([]node, len(config.URLs))
	for i, url := range config.URLs {
		url = strings.TrimSpace(url)
		uri, err := amqp.ParseURI(url)
		// The parser's errors quote the URL. And after an unescaped slash, it
		// takes a piece of the password for the host.
		_, rest, _ := strings.Cut(url, "://")
		if end := strings.IndexAny(rest, "/?#"); err != nil || rest == "" || end >= 0 && strings.Contains(rest[end:], "@") {
			return nil, fmt.Errorf("amqpconn: URL %d is not of the form amqp[s]://user:password@host:port/vhost, "+
				"with special characters percent-encoded", i+1)
		}
		if config.TLS != nil && uri.Scheme != "amqps" {
			return nil, fmt.Errorf("amqpconn: TLS is set, but URL %d does not start with amqps://", i+1)
		}
		if _, err := mechanisms(uri, nil); err != nil {
			return nil, fmt.Errorf("amqpconn: URL %d: %w", i+1, err)
		}
		nodes[i] = node{net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port)), func() (string, amqp.URI) { return url, uri }}
	}
	return nodes, nil
}

// dialAny tries each node once, beginning with first. The failure is final
// only if every node refused.
func dialAny(ctx context.Context, config Config, nodes []node, first int, name string) (*socket, error) {
	var failures []error
	final := true
	for i := range nodes {
		at := (first + i) % len(nodes)
		s, err := nodes[at].dial(ctx, config, name)
		if err == nil {
			s.node = at
			return s, nil
		}
		final = final && loginRefused(err)
		failures = append(failures, fmt.Errorf("connecting to %s: %w", nodes[at].addr, err))
		if ctx.Err() != nil {
			break
		}
	}
	if final {
		return nil, errors.Join(failures...)
	}
	return nil, transient{errors.Join(failures...)}
}

var errHandshake = errors.New("the connection closed during the handshake")

func loginRefused(err error) bool {
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return true
	}
	if e := refusal(err); e != nil {
		return !strings.Contains(e.Reason, "connection limit")
	}
	return errors.Is(err, amqp.ErrSASL) || errors.Is(err, amqp.ErrCredentials)
}

func (n node) dial(ctx context.Context, config Config, name string) (*socket, error) {
	ctx, cancel := context.WithTimeout(ctx, config.Timeout)
	defer cancel()
	plain, err := new(net.Dialer).DialContext(ctx, "tcp", n.addr)
	if err != nil {
		return nil, err
	}
	tcp := &corkedConn{Conn: plain}
	keep := context.AfterFunc(ctx, func() { tcp.Close() })

	url, uri := n.url()
	hello := &greeting{properties: amqp.NewConnectionProperties()}
	if name != "" {
		hello.properties.SetClientConnectionName(name)
	}
	sasl, _ := mechanisms(uri, hello) // checked by parseNodes
	raw, err := amqp.DialConfig(url, amqp.Config{
		SASL: sasl, Properties: hello.properties, Heartbeat: config.Heartbeat, TLSClientConfig: config.TLS.Clone(),
		Dial: func(string, string) (net.Conn, error) { return tcp, nil },
	})
	switch {
	case !keep():
		err = ctx.Err()
	case err == amqp.ErrVhost, err == amqp.ErrCredentials && hello.explicit:
		err = errHandshake // the library's guesses; a refusal has a reply code
	}
	if err != nil {
		tcp.Close()
		return nil, err
	}
	return &socket{raw: raw, tcp: tcp, addr: n.addr}, nil
}

// A greeting is what one handshake tells the broker about the client.
type greeting struct {
	properties amqp.Table
	explicit   bool // the broker was asked to say so if it refuses the login
}

// login asks for an explicit refusal. Without one the broker just hangs up on a
// bad password, and a network fault in the handshake would look like one and
// end recovery for good. The client library overwrites the capabilities that
// it is given, just before it calls Response, so they are amended here.
type login struct {
	amqp.Authentication
	hello *greeting
}

func (l login) Response() string {
	if capabilities, ok := l.hello.properties["capabilities"].(amqp.Table); ok {
		capabilities["authentication_failure_close"], l.hello.explicit = true, true
	}
	return l.Authentication.Response()
}

func mechanisms(uri amqp.URI, hello *greeting) ([]amqp.Authentication, error) {
	if len(uri.AuthMechanism) == 0 {
		uri.AuthMechanism = []string{"PLAIN"}
	}
	var sasl []amqp.Authentication
	for _, name := range uri.AuthMechanism {
		switch strings.ToUpper(name) {
		case "PLAIN":
			sasl = append(sasl, login{uri.PlainAuth(), hello})
		case "AMQPLAIN":
			sasl = append(sasl, login{uri.AMQPlainAuth(), hello})
		case "EXTERNAL":
			sasl = append(sasl, login{&amqp.ExternalAuth{}, hello})
		default:
			return nil, errors.New("auth_mechanism must be plain, amqplain or external")
		}
	}
	return sasl, nil
}
