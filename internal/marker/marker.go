// Package marker reads what an error asks of the template that receives it.
package marker

import (
	"errors"
	"time"
)

// Kind is what a marker asks for.
type Kind uint8

// The kinds, in the order in which they win among joined errors of equal wait.
const (
	None    Kind = iota
	Refused      // an inner breaker refused, and nothing was called
	Snooze
	After
	AtLeast
	// Adapters use the next two. They stop the template that receives them,
	// and unlike Permanent leave enclosing ones to decide for themselves.
	Unrepeatable // a failure like any other, but it must not be repeated
	Rejected     // not retryable, and no sign of ill health
	Permanent
)

// Mark is a request with its wait.
type Mark struct {
	Kind Kind
	Wait time.Duration
}

// Error attaches a mark to an error. A snooze may have no Err.
type Error struct {
	Mark
	Err error
}

func (e *Error) Error() string {
	if e.Err == nil {
		return "retry: snoozed for " + e.Wait.String()
	}
	return e.Err.Error()
}

func (e *Error) Unwrap() error { return e.Err }

// Halt marks err as Unrepeatable or Rejected, unless it is permanent already.
func Halt(kind Kind, err error) error {
	m := Of(err)
	if m.Kind == Permanent {
		return err
	}
	return &Error{Mark{kind, m.Wait}, err}
}

// Summary is embedded in the error of a template that gave up. It speaks for
// all the markers below it, whose waits that template may have served already.
// The zero Summary, in an error that was built by hand, leaves them to speak.
type Summary struct {
	mark     Mark
	set      bool
	deadline time.Time
}

// Summarize returns a Summary that reads as m. deadline is for [Deadline].
func Summarize(m Mark, deadline time.Time) Summary { return Summary{m, true, deadline} }

func (s *Summary) summary() Summary { return *s }

type summarized interface{ summary() Summary }

// Deadline returns the context's deadline that made a template give up, or zero
// if it was something else, such as a time limit of its policy.
func Deadline(gaveUp summarized) time.Time { return gaveUp.summary().deadline }

// Of returns the mark that decides for err: the outermost one, and among
// joined errors Permanent, then the longest wait.
func Of(err error) Mark {
	for err != nil {
		switch e := err.(type) {
		case *Error:
			return e.Mark
		case interface{ Unwrap() []error }:
			if s, ok := e.(summarized); ok && s.summary().set {
				return s.summary().mark
			}
			return strongest(e.Unwrap())
		case interface{ As(any) bool }:
			// Some multi-error packages show their members through As alone.
			var m *Error
			if e.As(&m) {
				return m.Mark
			}
		}
		err = errors.Unwrap(err)
	}
	return Mark{}
}

func strongest(joined []error) (best Mark) {
	spent := false // some branch is a real failure, which spends an attempt
	for _, err := range joined {
		m := Of(err)
		if m.Kind == Permanent {
			return m
		}
		spent = spent || m.Kind != Snooze && m.Kind != Refused
		if m.Wait > best.Wait || m.Wait == best.Wait && m.Kind > best.Kind {
			best = m
		}
	}
	switch {
	case spent && best.Kind == Snooze:
		best.Kind = After
	case spent && best.Kind == Refused:
		best.Kind = AtLeast
	}
	return best
}
