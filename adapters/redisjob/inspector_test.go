package redisjob_test

import (
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/adapters/redisjob"
)

// kill makes n dead jobs like request. Without a MaxAttempts they are not retryable.
func (r *rig) kill(n int, request redisjob.Request) {
	want := r.census()
	want.Dead += n
	config := redisjob.WorkerConfig{Keyring: keys(r, oldKey)}
	if request.Queue != "" {
		config.Queues = map[string]int{request.Queue: 1}
	}
	w := r.newWorker(config)
	for _, jobType := range []string{"job", "other"} {
		redisjob.Handle(w, jobType, func(context.Context, *anyJob) error {
			if request.MaxAttempts > 0 {
				return io.EOF
			}
			return retry.Permanent(io.EOF)
		}, redisjob.HandlerConfig{})
	}
	for i := range n {
		request.Args = i
		r.enqueue(request)
	}
	stop := r.start(w)
	r.untilCensus(want)
	require.NoError(r, stop())
}

func (r *rig) listAll(filter redisjob.DeadFilter) (all []redisjob.Dead) {
	for {
		page, err := r.inspector.ListDead(r.Context(), filter)
		require.NoError(r, err)
		if len(page) == 0 {
			return all
		}
		if all = append(all, page...); filter.NewestFirst {
			filter.Before = all[len(all)-1].DiedAt
		} else {
			filter.After = all[len(all)-1].DiedAt
		}
	}
}

func idsOf(jobs []redisjob.Dead) (ids []string) {
	for _, job := range jobs {
		ids = append(ids, job.ID)
	}
	return ids
}

func TestAnUnusedNamespaceLooksEmptyAndStaysUntouched(t *testing.T) {
	r := newRig(t)
	stats, err := r.inspector.Stats(t.Context())
	require.NoError(t, err)
	assert.Zero(t, stats)
	assert.Empty(t, r.listAll(redisjob.DeadFilter{}))
	_, err = r.inspector.GetDead(t.Context(), "nobody")
	assert.ErrorIs(t, err, redisjob.ErrNotFound)
	assert.Zero(t, r.rdb.DBSize(t.Context()).Val())
}

func TestStatsGiveSizesAndAges(t *testing.T) {
	r := newRig(t)
	r.kill(2, redisjob.Request{})
	hourAgo := time.Now().Add(-time.Hour).UnixMilli()
	r.push(fmt.Sprintf(`{"v":1,"id":"old","type":"job","enqueued":%d}`, hourAgo))
	r.fill(2, redisjob.Request{})
	r.fill(4, redisjob.Request{Queue: "later", Delay: time.Hour})
	r.fill(1, redisjob.Request{Queue: "overdue", Delay: time.Millisecond})
	r.fill(1, redisjob.Request{Queue: "busy"})
	serve(r, redisjob.WorkerConfig{Queues: map[string]int{"busy": 1}, GracePeriod: 1}, func(ctx context.Context, _ *anyJob) error {
		<-ctx.Done()
		return nil
	})
	require.NoError(t, r.inspector.Pause(t.Context(), "later"))
	r.untilCensus(census{Ready: 4, Scheduled: 4, Running: 1, Dead: 2})
	time.Sleep(5 * time.Millisecond)

	stats, err := r.inspector.Stats(t.Context())
	require.NoError(t, err)
	require.Len(t, stats.Queues, 4)
	assert.InDelta(t, time.Hour, stats.Queues[1].OldestAge, float64(patience))
	for _, age := range []time.Duration{stats.OldestDeadAge, stats.Queues[3].OldestAge} {
		assert.True(t, age > 0 && age < patience, age)
	}
	assert.Equal(t, redisjob.Stats{Partitions: 1, Workers: 1, Dead: 2, OldestDeadAge: stats.OldestDeadAge, Queues: []redisjob.QueueStats{
		{Name: "busy", Running: 1},
		{Name: "default", Ready: 3, OldestAge: stats.Queues[1].OldestAge},
		{Name: "later", Scheduled: 4, Paused: true},
		{Name: "overdue", Ready: 1, OldestAge: stats.Queues[3].OldestAge},
	}}, stats)
}

func TestAPausedQueueWaitsWhileOthersRun(t *testing.T) {
	r := newRig(t)
	require.NoError(t, r.inspector.Pause(t.Context(), "default"))
	r.fill(3, redisjob.Request{})
	r.fill(30, redisjob.Request{Queue: "other"})
	serve(r, redisjob.WorkerConfig{Queues: map[string]int{"default": 100, "other": 1}}, succeed)
	r.untilCensus(census{Ready: 3})
	assert.Len(t, r.queued(), 3)
	require.NoError(t, r.inspector.Resume(t.Context(), "default"))
	r.untilCensus(census{})
}

func TestPagesListEachDeadJobOnceWhileTheSetChanges(t *testing.T) {
	r := newRig(t)
	r.client = r.newClient(redisjob.ClientConfig{Partitions: 3})
	r.kill(250, redisjob.Request{})
	all := r.listAll(redisjob.DeadFilter{Limit: 1000})
	require.Len(t, all, 250)
	assert.True(t, slices.IsSortedFunc(all, func(a, b redisjob.Dead) int { return a.DiedAt.Compare(b.DiedAt) }))
	assert.Equal(t, idsOf(all), idsOf(r.listAll(redisjob.DeadFilter{Limit: 7})))
	assert.Equal(t, idsOf(all[10:30]), idsOf(r.listAll(redisjob.DeadFilter{Limit: 3, IDs: idsOf(all[10:30])})))

	for _, ids := range [][]string{nil, idsOf(all)} {
		backwards := r.listAll(redisjob.DeadFilter{Limit: 7, IDs: ids, NewestFirst: true})
		assert.ElementsMatch(t, idsOf(all), idsOf(backwards))
		assert.True(t, slices.IsSortedFunc(backwards, func(a, b redisjob.Dead) int { return b.DiedAt.Compare(a.DiedAt) }))
	}

	first, err := r.inspector.ListDead(t.Context(), redisjob.DeadFilter{})
	require.NoError(t, err)
	require.GreaterOrEqual(t, len(first), 100)
	_, err = r.inspector.DeleteDead(t.Context(), redisjob.DeadFilter{IDs: idsOf(first[50:])}, redisjob.BulkOptions{})
	require.NoError(t, err)
	r.kill(5, redisjob.Request{})
	rest := r.listAll(redisjob.DeadFilter{After: first[len(first)-1].DiedAt})
	assert.Equal(t, idsOf(all[len(first):]), idsOf(rest[:len(rest)-5]))
}

// beforeEach is a client hook that runs before each command.
type beforeEach func()

func (beforeEach) DialHook(next redis.DialHook) redis.DialHook { return next }

func (beforeEach) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (f beforeEach) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { f(); return next(ctx, cmd) }
}

func TestPagesSkipNoneOfTheJobsThatDieMeanwhile(t *testing.T) {
	const partitions, jobs = 3, 120
	r := newRig(t)
	r.client = r.newClient(redisjob.ClientConfig{Partitions: partitions})
	r.enqueue(redisjob.Request{})
	var died atomic.Int64
	watched := r.server.Client(t)
	watched.AddHook(beforeEach(func() {
		for p := 0; p < partitions && died.Load() < jobs; p++ {
			n := died.Add(1)
			assert.NoError(t, r.rdb.ZAdd(t.Context(), fmt.Sprintf("{app:%d}:dead", p), redis.Z{Score: float64(n), Member: n}).Err())
		}
	}))
	assert.Equal(t, jobs, len(rigOn(t, watched).listAll(redisjob.DeadFilter{})))
}

func TestFiltersPickTheSameJobsForListsAndBulkWork(t *testing.T) {
	r := newRig(t)
	r.kill(3, redisjob.Request{})
	r.kill(4, redisjob.Request{Type: "other", MaxAttempts: 1})
	r.kill(5, redisjob.Request{Type: "other", Queue: "mail"})
	all := r.listAll(redisjob.DeadFilter{})
	for _, c := range []struct {
		filter redisjob.DeadFilter
		want   []redisjob.Dead
	}{
		{redisjob.DeadFilter{Queue: "mail"}, all[7:]},
		{redisjob.DeadFilter{Type: "other"}, all[3:]},
		{redisjob.DeadFilter{Type: "other", Queue: "default"}, all[3:7]},
		{redisjob.DeadFilter{Reason: retry.Exhausted}, all[3:7]},
		{redisjob.DeadFilter{After: all[2].DiedAt, Before: all[7].DiedAt}, all[3:7]},
		{redisjob.DeadFilter{IDs: []string{all[7].ID, all[7].ID, all[6].ID, "nobody"}, Queue: "mail"}, all[7:8]},
		{redisjob.DeadFilter{IDs: []string{}}, nil},
		{redisjob.DeadFilter{BatchID: "none"}, nil},
	} {
		assert.Equal(t, idsOf(c.want), idsOf(r.listAll(c.filter)), "%+v", c.filter)
		c.filter.All = true
		n, err := r.inspector.DeleteDead(t.Context(), c.filter, redisjob.BulkOptions{DryRun: true})
		require.NoError(t, err)
		assert.Len(t, c.want, n)
	}

	n, err := r.inspector.DeleteDead(t.Context(), redisjob.DeadFilter{All: true, Queue: "default", Limit: 5}, redisjob.BulkOptions{})
	require.NoError(t, err)
	assert.Equal(t, 5, n)
	assert.Equal(t, idsOf(all[5:]), idsOf(r.listAll(redisjob.DeadFilter{})))
	assert.EqualValues(t, 7, r.rdb.ZCard(t.Context(), "app:dead-ids").Val())
}

func TestReplayResetsTheAttemptsAndKeepsIDAndHistory(t *testing.T) {
	r := newRig(t)
	serve(r, redisjob.WorkerConfig{}, fail)
	id := r.enqueue(redisjob.Request{MaxAttempts: 2, Args: "kept"})
	before := r.untilDead(id)
	r.replay(id)
	after := r.untilDead(id)
	assert.Equal(t, 2, after.Attempts)
	assert.Equal(t, []any{before.EnqueuedAt, before.Args}, []any{after.EnqueuedAt, after.Args})
	require.Len(t, after.History, 4)
	assert.Equal(t, before.History, after.History[:2])
	assert.Equal(t, "failure 1", after.History[2].Error)
}

func TestAReplayKeepsTheOrderOfTheDeaths(t *testing.T) {
	r := newRig(t)
	r.kill(100, redisjob.Request{})
	dead := r.listAll(redisjob.DeadFilter{})
	_, err := r.inspector.ReplayDead(t.Context(), redisjob.DeadFilter{All: true}, redisjob.BulkOptions{})
	require.NoError(t, err)
	queued := r.queued()
	require.Len(t, queued, len(dead))
	for i, entry := range queued {
		assert.Contains(t, entry, dead[i].ID)
	}
}

func TestBulkWorkRefusesANilListOfIDs(t *testing.T) {
	r := newRig(t)
	r.kill(1, redisjob.Request{})
	var none []string
	_, replayErr := r.inspector.ReplayDead(t.Context(), redisjob.DeadFilter{IDs: none}, redisjob.BulkOptions{})
	_, deleteErr := r.inspector.DeleteDead(t.Context(), redisjob.DeadFilter{IDs: none, Queue: "default"}, redisjob.BulkOptions{})
	assert.ErrorContains(t, replayErr, "set All")
	assert.ErrorContains(t, deleteErr, "set All")
	assert.Equal(t, census{Dead: 1}, r.census())
}

func TestABulkReplayEndsThoughItsJobsDieAgain(t *testing.T) {
	r := newRig(t)
	r.kill(150, redisjob.Request{MaxAttempts: 1})
	serve(r, redisjob.WorkerConfig{}, fail)
	var progress []int
	n, err := r.inspector.ReplayDead(t.Context(), redisjob.DeadFilter{All: true}, redisjob.BulkOptions{Progress: func(done int) {
		progress = append(progress, done)
		r.untilCensus(census{Dead: 150})
	}})
	require.NoError(t, err)
	assert.Equal(t, 150, n)
	assert.Equal(t, []int{64, 128, 150}, progress)
}

func TestAnIDThatDiesTwiceKeepsBothDeaths(t *testing.T) {
	r := newRig(t)
	const entry = `{"v":1,"id":"twice","type":"none"}`
	r.push(entry, entry)
	serve(r, redisjob.WorkerConfig{StrandedTimeout: 1}, succeed)
	r.untilCensus(census{Dead: 2})
	assert.Len(t, r.listAll(redisjob.DeadFilter{IDs: []string{"twice"}}), 2)
}

func TestMembersAddedByHandCanBeListedAndDeleted(t *testing.T) {
	r := newRig(t)
	r.kill(1, redisjob.Request{})
	for i := range 100 {
		require.NoError(t, r.rdb.ZAdd(t.Context(), "app:dead", redis.Z{Score: 1000, Member: i}).Err())
	}
	require.NoError(t, r.rdb.ZAdd(t.Context(), "app:dead", redis.Z{Score: math.Inf(1), Member: "never"}).Err())
	all := r.listAll(redisjob.DeadFilter{Limit: 10})
	require.Len(t, all, 102)
	assert.Equal(t, "99", string(r.untilDead(all[99].ID).Raw))

	n, err := r.inspector.ReplayDead(t.Context(), redisjob.DeadFilter{All: true}, redisjob.BulkOptions{})
	assert.Equal(t, 1, n)
	assert.ErrorContains(t, err, "101 stay dead")
	n, err = r.inspector.DeleteDead(t.Context(), redisjob.DeadFilter{All: true}, redisjob.BulkOptions{})
	require.NoError(t, err)
	assert.Equal(t, 101, n)
}

func TestOnlyARetentionTrimsOnlyItsOwnQueuesAndItIsCounted(t *testing.T) {
	r := newRig(t)
	r.kill(70, redisjob.Request{Queue: "another's"})
	r.kill(100, redisjob.Request{})
	for i, member := range r.rdb.ZRange(t.Context(), "app:dead", 0, 139).Val() {
		require.NoError(t, r.rdb.ZAdd(t.Context(), "app:dead", redis.Z{Score: float64(i), Member: member}).Err())
	}
	r.kill(1, redisjob.Request{}) // a worker with no retention leaves them

	serve(r, redisjob.WorkerConfig{DeadRetention: time.Hour}, succeed)
	r.untilCensus(census{Dead: 70 + 31})
	stats, err := r.inspector.Stats(t.Context())
	require.NoError(t, err)
	assert.Equal(t, 70, stats.Trimmed)
}
