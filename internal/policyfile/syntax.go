package policyfile

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strconv"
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

// syntax turns the parser's error into ours.
func syntax(err error, data []byte) *Error {
	parts := parserError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1]) // 0 if the parser gave none
	text := "not valid YAML or JSON: " + parts[2]
	for _, slip := range slips {
		if at := slip.pattern.FindIndex(data); at != nil {
			text += fmt.Sprintf(" (line %d %s)", 1+bytes.Count(data[:at[0]], []byte("\n")), slip.hint)
			break
		}
	}
	return &Error{Line: line, Err: errors.New(text)}
}
