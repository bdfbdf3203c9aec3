package store

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
)

// absentKey names a key that is never written, and that every script declares
// beside another.
//
// While a Cluster moves a slot, each of its keys is on one node or the other. A
// script on the old node would fail halfway, at the first key that is not
// there. One on the new node would take keys that are still to come for empty,
// and create rivals to them. But neither node starts a command with several keys
// unless it has them all, so this one keeps every script out until the slot has
// one owner again.
const absentKey = "absent"

const (
	// moveWait is how long an enqueue waits for its slot to finish moving. It has
	// a limit because a move that was abandoned stays open.
	moveWait = 5 * time.Second
	movePoll = 50 * time.Millisecond
)

// moving reports an error that says that the slot is changing nodes, or just has.
func moving(err error) bool {
	if err == nil {
		return false
	}
	_, ask := redis.IsAskError(err)
	_, moved := redis.IsMovedError(err)
	return ask || moved || redis.IsTryAgainError(err)
}

// reroute has a Cluster client look for a new primary, in the background, if err
// says that a node did not answer. go-redis does so by itself when connections
// are refused, but goes on calling a silent node until its periodic reload.
func reroute(ctx context.Context, rdb redis.UniversalClient, err error) {
	cluster, ok := rdb.(*redis.ClusterClient)
	if !ok || err == nil || errors.Is(err, context.Canceled) {
		return
	}
	if _, answered := errors.AsType[redis.Error](err); !answered {
		cluster.ReloadState(ctx)
	}
}
