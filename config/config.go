// Package config loads named templates from a YAML or JSON file:
//
//	templates:
//	  payments:
//	    max_attempts: 5
//	    timeout: 30s
//	    backoff: {kind: exponential, initial: 200ms, max: 5s, jitter: full}
//	    breaker: {failures: 5}
//	    rules:
//	      - {match: rate_limited, max_attempts: 10}
//
// A mistake is an [*Error] with its line and field, never a panic or a silent
// default. The file format is described in docs/config.md.
package config

import (
	"fmt"
	"maps"
	"slices"

	"github.com/retry/retry"
	"github.com/retry/retry/circuitbreaker"
	"github.com/retry/retry/classifier"
	"github.com/retry/retry/internal/policyfile"
)

// Options supply what a file cannot hold.
type Options struct {
	// Classifiers gives meaning to the names after match and except. The name
	// "network" is [classifier.Network] unless it is set here.
	Classifiers map[string]classifier.Classifier
	// Listeners are given to every template.
	Listeners []retry.Listener
	// OnBreakerChange hears every breaker. Each is named after its template.
	OnBreakerChange func(circuitbreaker.Change)
}

// A File holds the templates of one file, each with its own breaker and budget.
// It is safe for concurrent use.
type File struct {
	source    *policyfile.File
	templates map[string]*retry.Template
}

// An Error is a mistake in a file.
type Error struct {
	_ [0]func() // not comparable, so it can gain a field of any type

	// Path is the file's, if it came from [Load].
	Path string
	// Line counts from 1. It is 0 if the mistake has no one place.
	Line int
	// Field is a path such as "templates.payments.backoff.max", if there is one.
	Field string
	// Err says what is wrong.
	Err error
}

// Error returns text such as "retry.yaml: line 4: templates.a.timeout: …".
func (e *Error) Error() string {
	text := (&policyfile.Error{Line: e.Line, Field: e.Field, Err: e.Err}).Error()
	if e.Path == "" {
		return "config: " + text
	}
	return e.Path + ": " + text
}

// Unwrap returns Err.
func (e *Error) Unwrap() error { return e.Err }

// Load reads and checks the file at path. A file over 1 MiB is refused.
func Load(path string, options Options) (*File, error) {
	data, err := policyfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("config: %w", err)
	}
	return parse(path, data, options)
}

// Parse is [Load] for a file that is already in memory.
func Parse(data []byte, options Options) (*File, error) { return parse("", data, options) }

func parse(path string, data []byte, options Options) (*File, error) {
	source, mistake := policyfile.Parse(data)
	f := &File{source: source, templates: map[string]*retry.Template{}}
	env := policyfile.Env{Classifier: lookup(options.Classifiers), OnChange: options.OnBreakerChange}
	for i := 0; mistake == nil && i < len(source.Names); i++ {
		f.templates[source.Names[i]], mistake = source.Build(source.Names[i], env)
	}
	if mistake != nil {
		return nil, &Error{Path: path, Line: mistake.Line, Field: mistake.Field, Err: mistake.Err}
	}
	for _, t := range f.templates {
		t.Listeners = slices.Clone(options.Listeners)
	}
	return f, nil
}

func lookup(registered map[string]classifier.Classifier) func(string) (classifier.Classifier, error) {
	all := map[string]classifier.Classifier{"network": classifier.Network()}
	maps.Copy(all, registered)
	maps.DeleteFunc(all, func(_ string, c classifier.Classifier) bool { return c == nil })
	return func(name string) (classifier.Classifier, error) {
		if c, ok := all[name]; ok {
			return c, nil
		}
		return nil, fmt.Errorf("no classifier %.60q is registered; the program has %s", name, policyfile.Choices(slices.Sorted(maps.Keys(all))))
	}
}

// Names returns the names of the templates, in the file's order.
func (f *File) Names() []string { return slices.Clone(f.source.Names) }

// Template returns the named template, the same one on every call, or an error
// that lists the names.
func (f *File) Template(name string) (*retry.Template, error) {
	if err := f.source.Has(name); err != nil {
		return nil, fmt.Errorf("config: %w", err)
	}
	return f.templates[name], nil
}
