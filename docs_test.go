package retry_test

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// filesEndingIn returns the text of each such file in the project, by path.
func filesEndingIn(t *testing.T, suffix string) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(path, suffix) {
			var text []byte
			text, err = os.ReadFile(path)
			files[path] = string(text)
		}
		return err
	}))
	require.NotEmpty(t, files)
	return files
}

func TestCodeInTheDocsIsCompiledSomewhere(t *testing.T) {
	squeeze := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	var compiled strings.Builder
	for _, code := range filesEndingIn(t, ".go") {
		compiled.WriteString(squeeze(code))
	}
	block := regexp.MustCompile("(?s)```go\r?\n(.*?)```")
	for path, text := range filesEndingIn(t, ".md") {
		for _, match := range block.FindAllStringSubmatch(text, -1) {
			assert.True(t, strings.Contains(compiled.String(), squeeze(match[1])), "%s has code that no Go file has:\n%s", path, match[1])
		}
	}
}

func TestLinksInTheDocsLeadToFilesAndHeadings(t *testing.T) {
	link := regexp.MustCompile(`\]\(([^)#:\s]*)(?:#([^)]+))?\)`)
	code := regexp.MustCompile("(?s)```.*?```|`[^`]*`")
	pages := filesEndingIn(t, ".md")
	for path, text := range pages {
		for _, match := range link.FindAllStringSubmatch(code.ReplaceAllString(text, ""), -1) {
			target := filepath.Join(filepath.Dir(path), cmp.Or(match[1], filepath.Base(path)))
			_, err := os.Stat(target)
			assert.NoError(t, err, path)
			if match[2] != "" {
				heading := "(?mi)^#+ " + strings.ReplaceAll(match[2], "-", "[ -]") + "\r?$"
				assert.True(t, regexp.MustCompile(heading).MatchString(pages[target]), "%s links to %s#%s", path, target, match[2])
			}
		}
	}
}
