package redistest

import (
	"errors"
	"fmt"
	"testing"

	"github.com/redis/go-redis/v9"
)

// StartReplica starts a replica of s, and waits until it receives writes.
func (s *Server) StartReplica() (*Server, error) {
	replica, err := Start(fmt.Sprintf("replicaof 127.0.0.1 %d", s.port))
	if err != nil {
		return nil, err
	}
	// A primary streams to a replica only after its first acknowledgement.
	const probe = "redistest:probe"
	_, err = s.do("SET", probe, "here")
	if err = errors.Join(err, replica.await("master_link_status:up", "INFO", "replication"), replica.await("here", "GET", probe)); err == nil {
		_, err = s.do("DEL", probe)
		err = errors.Join(err, replica.await("0", "EXISTS", probe))
	}
	if err != nil {
		replica.Close()
		return nil, err
	}
	return replica, nil
}

// NewReplica is [Server.StartReplica] for a test.
func (s *Server) NewReplica(tb testing.TB) *Server {
	tb.Helper()
	replica, err := s.StartReplica()
	return own(tb, replica, err)
}

// A Sentinel is a primary, its replica and one sentinel, which promotes the
// replica about a second after the primary dies.
type Sentinel struct{ Primary, Replica, Sentinel *Server }

const masterName = "primary"

// StartSentinel starts the three, and waits until a failover is possible.
func StartSentinel() (s *Sentinel, err error) {
	s = new(Sentinel)
	if s.Primary, err = Start(); err == nil {
		s.Replica, err = s.Primary.StartReplica()
	}
	if err == nil {
		s.Sentinel, err = start(func(*Server) []string {
			return []string{
				fmt.Sprintf("sentinel monitor %s 127.0.0.1 %d 1", masterName, s.Primary.port),
				"sentinel down-after-milliseconds " + masterName + " 1000",
				"sentinel failover-timeout " + masterName + " 3000",
			}
		}, "--sentinel")
	}
	if err == nil {
		err = s.Sentinel.await("master-link-status ok", "SENTINEL", "REPLICAS", masterName)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// NewSentinel is [StartSentinel] for a test.
func NewSentinel(tb testing.TB) *Sentinel {
	tb.Helper()
	s, err := StartSentinel()
	return own(tb, s, err)
}

// Client returns a new client, which is closed when the test ends.
func (s *Sentinel) Client(tb testing.TB) *redis.Client {
	return closed(tb, redis.NewFailoverClient(&redis.FailoverOptions{MasterName: masterName, SentinelAddrs: []string{s.Sentinel.Addr()}}))
}

// Close stops all three.
func (s *Sentinel) Close() {
	for _, server := range []*Server{s.Sentinel, s.Replica, s.Primary} {
		if server != nil {
			server.Close()
		}
	}
}

// A Cluster is primaries that share the slots evenly.
type Cluster struct{ Nodes []*Server }

// StartCluster starts n nodes, and waits until each serves the cluster.
func StartCluster(n int) (*Cluster, error) {
	c := new(Cluster)
	var err error
	for i := 0; i < n && err == nil; i++ {
		err = c.add(i, n)
	}
	for i := 0; i < n && err == nil; i++ {
		err = c.Nodes[i].await("cluster_state:ok", "CLUSTER", "INFO")
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) add(i, n int) error {
	const slots = 16384
	node, err := start(func(s *Server) []string {
		return []string{"cluster-enabled yes", fmt.Sprintf("cluster-port %d", s.spare)}
	})
	if err != nil {
		return err
	}
	_, err = node.do("CLUSTER", "ADDSLOTSRANGE", i*slots/n, (i+1)*slots/n-1)
	for _, other := range c.Nodes {
		if err == nil {
			_, err = node.do("CLUSTER", "MEET", "127.0.0.1", other.port, other.spare)
		}
	}
	c.Nodes = append(c.Nodes, node)
	return err
}

// NewCluster is [StartCluster] for a test.
func NewCluster(tb testing.TB, n int) *Cluster {
	tb.Helper()
	c, err := StartCluster(n)
	return own(tb, c, err)
}

// Client returns a new client, which is closed when the test ends.
func (c *Cluster) Client(tb testing.TB) *redis.ClusterClient {
	var addrs []string
	for _, node := range c.Nodes {
		addrs = append(addrs, node.Addr())
	}
	return closed(tb, redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs}))
}

// Close stops every node.
func (c *Cluster) Close() {
	for _, node := range c.Nodes {
		node.Close()
	}
}
