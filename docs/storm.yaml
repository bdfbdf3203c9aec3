x-retries: &retries
  max_attempts: 3
  backoff: {kind: exponential, initial: 100ms, max: 5s, jitter: full}

templates:
  no-retries: {max_attempts: 1}
  plain: {max_attempts: 3}
  jitter: *retries
  budget: {<<: *retries, budget: {ratio: 0.1}}
  breaker: {<<: *retries, breaker: {failures: 5, open_timeout: 5s}}
