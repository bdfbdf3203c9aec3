package amqptest

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// When this process ends, for whatever reason, the system closes the leash.
func TestAChildEndsWhenItsLeashCloses(t *testing.T) {
	c, err := spawn(os.Environ(), t.TempDir(), "sleep", "1000")
	require.NoError(t, err)
	defer c.kill()
	select {
	case <-c.exited:
		t.Fatal("it ended by itself:", c.output.String())
	case <-time.After(100 * time.Millisecond):
	}
	require.NoError(t, c.leash.Close())
	select {
	case <-c.exited:
	case <-time.After(Patience):
		t.Fatal("it is still running")
	}
}
