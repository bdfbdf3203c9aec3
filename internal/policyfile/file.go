// Package policyfile reads templates from YAML or JSON. Package config is its
// public face; the command line also needs to build a template many times,
// from flags, and without the program's classifiers.
package policyfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"testing/iotest"

	"go.yaml.in/yaml/v3"

	"github.com/retry/retry"
	"github.com/retry/retry/circuitbreaker"
	"github.com/retry/retry/classifier"
)

const (
	version = 1
	maxSize = 1 << 20
	// What a file may come to once its aliases are written out.
	maxExpanded = 4 << 20
	maxDepth    = 40
)

// Error is a mistake in a file.
type Error struct {
	Line  int
	Field string
	Err   error
}

func (e *Error) Error() string {
	text := e.Err.Error()
	if e.Field != "" {
		text = e.Field + ": " + text
	}
	if e.Line > 0 {
		text = fmt.Sprintf("line %d: %s", e.Line, text)
	}
	return text
}

func (e *Error) Unwrap() error { return e.Err }

// Env is what a template is built with.
type Env struct {
	// Classifier resolves the name in a match.
	Classifier func(name string) (classifier.Classifier, error)
	OnChange   func(circuitbreaker.Change)
	// Unlimited lets a template that sets no limit have none.
	Unlimited bool
}

// File is a parsed file. Its templates are checked when they are built.
type File struct {
	// Names are in the file's order.
	Names     []string
	templates map[string]value
}

// Read returns a file's bytes, or enough of them for Parse to refuse it.
func Read(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, maxSize+1))
}

// Parse reads the outline of a file.
func Parse(data []byte) (*File, *Error) {
	root, err := document(data)
	if err != nil {
		return nil, err
	}
	if _, err := measure(root, 0, map[*yaml.Node]extent{}); err != nil {
		return nil, err
	}

	var d decoder
	top := d.mapping(value{node: root, line: root.Line})
	if v, ok := top.entries["version"]; ok && d.count(v) > version {
		d.fail(v, "%w: this release reads up to version %d", retry.ErrUnknownVersion, version)
	}
	top.order = slices.DeleteFunc(top.order, func(key string) bool { return strings.HasPrefix(key, "x-") })
	d.allow(top, "templates", "version", "x-…")
	templates := d.mapping(d.need(top, "templates"))
	if len(templates.order) == 0 {
		d.fail(templates.value, "there are no templates")
	}
	if d.err != nil {
		return nil, d.err
	}
	return &File{Names: templates.order, templates: templates.entries}, nil
}

// Has returns an error unless the file has the named template.
func (f *File) Has(name string) error {
	if _, ok := f.templates[name]; !ok {
		return fmt.Errorf("there is no template %q; the file has %s", name, Choices(f.Names))
	}
	return nil
}

// Build returns a new template, with a new breaker and budget. name must be
// one of f.Names.
func (f *File) Build(name string, env Env) (*retry.Template, *Error) {
	d := decoder{env: env}
	t := d.template(name, f.templates[name])
	if d.err != nil {
		return nil, d.err
	}
	return t, nil
}

// Of returns a file of one template, from its keys and those of its back-off.
// An error's Field is then the key alone.
func Of(name string, keys, backOff map[string]string) *File {
	mapping := func(keys map[string]string) *yaml.Node {
		n := &yaml.Node{Kind: yaml.MappingNode}
		for _, key := range slices.Sorted(maps.Keys(keys)) {
			n.Content = append(n.Content, text(key), text(keys[key]))
		}
		return n
	}
	n := mapping(keys)
	if len(backOff) > 0 {
		n.Content = append(n.Content, text("backoff"), mapping(backOff))
	}
	return &File{Names: []string{name}, templates: map[string]value{name: {node: n}}}
}

func text(s string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: s} }

func document(data []byte) (*yaml.Node, *Error) {
	if len(data) > maxSize {
		return nil, &Error{Err: errors.New("the file is larger than 1 MiB")}
	}
	var root *yaml.Node
	input := bytes.NewReader(data)
	// Fed a byte at a time, the parser stops reading where it meets a mistake.
	for documents := yaml.NewDecoder(iotest.OneByteReader(input)); ; {
		var n yaml.Node
		switch err := documents.Decode(&n); {
		case err == io.EOF && root == nil:
			return nil, &Error{Err: errors.New("the file is empty")}
		case err == io.EOF:
			return root, nil
		case err != nil:
			return nil, syntax(err, data, len(data)-input.Len())
		case n.Content[0].Tag == "!!null":
		case root != nil:
			return nil, &Error{Line: n.Line, Err: errors.New("a second document starts here; a file holds one")}
		default:
			root = n.Content[0]
		}
	}
}

// extent is the size and height of a node with its aliases written out.
type extent struct{ size, height int }

// measure refuses a file that expands too far, without expanding it. A cycle
// shows as depth. After it, following aliases is safe.
func measure(n *yaml.Node, depth int, known map[*yaml.Node]extent) (extent, *Error) {
	e, ok := known[n]
	if !ok && depth <= maxDepth {
		e.size = len(n.Value) + 1
		children := n.Content
		if n.Alias != nil {
			children = []*yaml.Node{n.Alias}
		}
		for _, child := range children {
			c, err := measure(child, depth+1, known)
			if err != nil {
				return e, err
			}
			if e.size, e.height = e.size+c.size, max(e.height, c.height+1); e.size > maxExpanded {
				return e, &Error{Line: child.Line, Err: errors.New("aliases expand the file beyond 4 MiB")}
			}
		}
		if n.Anchor != "" {
			known[n] = e
		}
	}
	if depth+e.height > maxDepth {
		return e, &Error{Line: n.Line, Err: fmt.Errorf("nested more than %d levels deep, or an alias that contains itself", maxDepth)}
	}
	return e, nil
}
