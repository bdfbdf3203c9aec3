package retry

import (
	"time"

	"github.com/retry/retry/internal/marker"
)

// Permanent marks err as not worth retrying, whatever the policy says.
// Enclosing templates stop too, unless the code between marks the error again.
// It returns nil if err is nil.
//
// Like the other markers it keeps the text of err and may be wrapped. The
// outermost marker wins. Among joined errors Permanent wins, then the longest
// wait; a snooze that is joined with a real failure still spends an attempt.
func Permanent(err error) error { return mark(marker.Permanent, 0, err) }

// After asks for the next attempt after exactly d instead of the back-off, if
// the policy allows one. A d of zero or less leaves the wait to the back-off.
// It returns nil if err is nil.
func After(d time.Duration, err error) error { return mark(marker.After, d, err) }

// AtLeast asks for the next attempt after d or the back-off, whichever is
// longer, if the policy allows one. It returns nil if err is nil.
func AtLeast(d time.Duration, err error) error { return mark(marker.AtLeast, d, err) }

// Snooze asks to run again after d without spending an attempt. Only time
// limits end a run of snoozes. A d of zero or less leaves the wait to the
// back-off, which does not advance.
func Snooze(d time.Duration) error {
	return &marker.Error{Mark: marker.Mark{Kind: marker.Snooze, Wait: max(d, 0)}}
}

func mark(kind marker.Kind, d time.Duration, err error) error {
	if err == nil {
		return nil
	}
	return &marker.Error{Mark: marker.Mark{Kind: kind, Wait: max(d, 0)}, Err: err}
}
