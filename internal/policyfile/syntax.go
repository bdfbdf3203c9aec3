package policyfile

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

var parserError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)

// slips are what people paste or type that the parser cannot name, and that an
// editor may not show.
var slips = []struct {
	pattern *regexp.Regexp
	hint    string
}{
	{regexp.MustCompile("(?m)^```"), "has a Markdown fence"},
	{regexp.MustCompile(`\x{a0}`), "has a no-break space"},
	{regexp.MustCompile(`(?m)(^|[ \t])//`), "has a // comment; use #"},
	{regexp.MustCompile(`(?m)^ *\t[^\s"{}\[\]]`), "is indented with a tab"},
}

// syntax turns the parser's error into ours. It had read that many bytes, of
// which the last few were only a look ahead.
func syntax(err error, data []byte, read int) *Error {
	const lookAhead = 4
	parts := parserError.FindStringSubmatch(err.Error())
	text := "not valid YAML or JSON: " + parts[2]
	if name, ok := strings.CutPrefix(parts[2], "unknown anchor '"); ok {
		name, _, _ = strings.Cut(name, "'")
		read = bytes.LastIndex(data[:read], []byte("*"+name)) + lookAhead // it reads a whole token further
	}
	line := 1 + bytes.Count(data[:max(read-lookAhead, 0)], []byte("\n"))
	// The parser's own line, if it gives one, may be only where the enclosing block starts.
	if from, _ := strconv.Atoi(parts[1]); from > 0 && from < line {
		text += fmt.Sprintf("; the mistake is here or above, from line %d on", from)
	} else if from > 0 {
		line = from
	}
	for _, slip := range slips {
		if at := slip.pattern.FindIndex(data); at != nil {
			text += fmt.Sprintf(" (line %d %s)", 1+bytes.Count(data[:at[0]], []byte("\n")), slip.hint)
			break
		}
	}
	return &Error{Line: line, Err: errors.New(text)}
}
