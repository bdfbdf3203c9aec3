// Package cli is the retryctl command.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"

	"github.com/alecthomas/kong"
)

type commands struct {
	JSON bool `name:"json" help:"Print JSON instead of a table."`

	Schedule scheduleCommand `cmd:"" group:"Policies" help:"Print each wait's range and the running total."`
	Check    checkCommand    `cmd:"" group:"Policies" help:"Validate a policy file."`
	Simulate struct {
		Contention contentionCommand `cmd:"" help:"Simulate clients that compete to update one row."`
		Outage     outageCommand     `cmd:"" help:"Simulate an outage, and compare how templates recover."`
	} `cmd:"" group:"Policies" help:"Run real policies, breakers and budgets on a virtual clock."`
}

func (commands) Help() string {
	return `Examples:

  retryctl schedule --max-attempts 6 --initial 200ms --max 5s --jitter full
  retryctl simulate outage --config retry.yaml --plot storm.svg
  retryctl dead list --redis redis://localhost:6379 --namespace myapp`
}

// The exit statuses.
const (
	statusFailed = 1
	statusUsage  = 2
)

// usageError is a mistake on the command line that the parser cannot see.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Run runs the command with the given arguments and returns its exit status.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	var c commands
	helped := false
	parser := kong.Must(&c, kong.Name("retryctl"), kong.Writers(stdout, stderr), kong.Exit(func(int) { helped = true }),
		kong.Description("See what a retry policy will do, and repair what died."),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}), kong.BindTo(ctx, (*context.Context)(nil)))
	parsed, err := parser.Parse(args)
	switch {
	case helped:
		return 0
	case err != nil:
		// The parser quotes stray arguments, and one may be a URL or a key.
		err = usageError{errors.New(secrets.ReplaceAllString(err.Error(), "$1…"))}
	default:
		err = parsed.Run(&terminal{json: c.JSON, in: stdin, out: stdout, err: stderr})
	}
	if err == nil {
		return 0
	}
	fmt.Fprintln(stderr, "retryctl:", printable(err.Error()))
	if errors.As(err, new(usageError)) {
		fmt.Fprintln(stderr, "Add --help to see the usage and examples.")
		return statusUsage
	}
	return statusFailed
}

var secrets = regexp.MustCompile(`(:)(?://\S+|[A-Za-z0-9+/]{20,}=*)`)
