package policyfile

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// value is a node, and where to say that it is.
type value struct {
	node  *yaml.Node
	line  int
	field string
}

// mapping is a value with keys, merge keys resolved.
type mapping struct {
	value
	entries map[string]value
	order   []string
}

// decoder keeps the first mistake. After one, its methods return zero values,
// so callers check once, before they call a constructor that would panic.
type decoder struct {
	env   Env
	err   *Error
	rules map[string]int // the line of each rule name
}

func (d *decoder) fail(at value, format string, args ...any) {
	if d.err == nil {
		d.err = &Error{Line: at.line, Field: at.field, Err: fmt.Errorf(format, args...)}
	}
}

// is returns v's node if it is of the kind wanted, and otherwise nil.
func (d *decoder) is(v value, kind yaml.Kind, want string) *yaml.Node {
	if d.err != nil {
		return nil
	}
	n := resolve(v.node)
	switch {
	case n.Tag == "!!null":
		d.fail(v, "want %s, got nothing", want)
	case n.Kind == kind:
		return n
	case n.Kind == yaml.ScalarNode:
		d.fail(v, "want %s, got %s", want, quote(n.Value))
	case n.Kind == yaml.SequenceNode:
		d.fail(v, "want %s, got a list", want)
	default:
		d.fail(v, "want %s, got a mapping", want)
	}
	return nil
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Alias != nil {
		return n.Alias
	}
	return n
}

func (d *decoder) mapping(v value) mapping {
	m := mapping{value: v, entries: map[string]value{}}
	n := d.is(v, yaml.MappingNode, "a mapping")
	if n == nil {
		return m
	}
	var merges []value
	for pair := range slices.Chunk(n.Content, 2) {
		at := value{pair[0], pair[0].Line, v.field}
		if pair[0].Tag == "!!merge" {
			if merges != nil {
				d.fail(at, "<< is repeated; list the aliases in one")
			}
			merges = d.oneOrMore(value{pair[1], at.line, v.field})
			continue
		}
		key := d.text(at, "a key")
		entry := value{pair[1], at.line, join(v.field, key)}
		if first, ok := m.entries[key]; ok {
			d.fail(entry, "the key is repeated; it is also on line %d", first.line)
		}
		m.entries[key], m.order = entry, append(m.order, key)
	}
	for _, merge := range merges {
		merge.field = v.field
		merged := d.mapping(merge)
		for _, key := range merged.order {
			if _, ok := m.entries[key]; !ok {
				m.entries[key], m.order = merged.entries[key], append(m.order, key)
			}
		}
	}
	return m
}

// allow refuses any key of m that is not one of keys.
func (d *decoder) allow(m mapping, keys ...string) {
	for _, key := range m.order {
		if !slices.Contains(keys, key) {
			d.fail(m.entries[key], "unknown key; the keys here are %s", strings.Join(keys, ", "))
		}
	}
}

func (d *decoder) need(m mapping, key string) value {
	v, ok := m.entries[key]
	if !ok {
		d.fail(value{line: m.line, field: join(m.field, key)}, "this key is required")
	}
	return v
}

// optional decodes m's key, if it is there.
func optional[T any](m mapping, key string, decode func(value) T) (zero T) {
	if v, ok := m.entries[key]; ok {
		return decode(v)
	}
	return zero
}

func (d *decoder) list(v value) (items []value) {
	n := d.is(v, yaml.SequenceNode, "a list")
	if n == nil {
		return nil
	}
	if len(n.Content) == 0 {
		d.fail(v, "the list is empty")
	}
	for i, item := range n.Content {
		items = append(items, value{item, item.Line, fmt.Sprintf("%s[%d]", v.field, i)})
	}
	return items
}

func (d *decoder) oneOrMore(v value) []value {
	if d.err == nil && resolve(v.node).Kind == yaml.SequenceNode {
		return d.list(v)
	}
	return []value{v}
}

// text returns a scalar as it was written, so a quoted number is a number.
func (d *decoder) text(v value, want string) string {
	n := d.is(v, yaml.ScalarNode, want)
	if n == nil {
		return ""
	}
	s := strings.TrimSpace(n.Value)
	if s == "" {
		d.fail(v, "want %s, got nothing", want)
	}
	return s
}

func (d *decoder) number(v value, want string, ok func(float64) bool) float64 {
	s := d.text(v, want)
	n, err := strconv.ParseFloat(s, 64)
	if err != nil || math.IsInf(n, 0) || !ok(n) {
		d.fail(v, "want %s, got %s", want, quote(s))
		return 0
	}
	return n
}

func isCount(n float64) bool { return n >= 1 && n <= math.MaxInt32 && n == math.Trunc(n) }

func (d *decoder) count(v value) int {
	return int(d.number(v, "a whole number from 1 to 2147483647", isCount))
}

func (d *decoder) flag(v value) bool {
	s := d.text(v, "true or false")
	switch strings.ToLower(s) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
	default:
		d.fail(v, "want true or false, got %s", quote(s))
	}
	return false
}

// wait is a duration that may be zero.
func (d *decoder) wait(v value) time.Duration {
	const want = "a duration such as 200ms, 30s or 1h30m"
	s := d.text(v, want)
	duration, err := time.ParseDuration(s)
	if _, bare := strconv.ParseFloat(s, 64); bare == nil {
		d.fail(v, "%s has no unit; want %s", quote(s), want)
	} else if err != nil || duration < 0 {
		d.fail(v, "want %s, got %s", want, quote(s))
	}
	return duration
}

func (d *decoder) duration(v value) time.Duration {
	duration := d.wait(v)
	if duration == 0 {
		d.fail(v, "must be longer than zero")
	}
	return duration
}

func (d *decoder) choice(v value, choices ...string) string {
	want := "one of " + strings.Join(choices, ", ")
	s := d.text(v, want)
	if !slices.Contains(choices, s) {
		d.fail(v, "want %s, got %s", want, quote(s))
	}
	return s
}

var plainKey = regexp.MustCompile(`^[\pL\pN_-]{1,60}$`)

func join(field, key string) string {
	if !plainKey.MatchString(key) {
		key = quote(key)
	}
	if field == "" {
		return key
	}
	return field + "." + key
}

// quote makes a user's text safe and short enough for an error message.
func quote(s string) string { return fmt.Sprintf("%.60q", s) }

// Choices lists names for an error message.
func Choices(names []string) string {
	const most = 20
	var quoted []string
	for _, name := range names[:min(len(names), most)] {
		quoted = append(quoted, quote(name))
	}
	if len(names) > most {
		quoted = append(quoted, "…")
	}
	return strings.Join(quoted, ", ")
}
