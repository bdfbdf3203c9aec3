templates:
  payments:
    max_attempts: 5
    timeout: 30s
    attempt_timeout: 2s
    backoff: {kind: exponential, initial: 200ms, multiplier: 2, max: 5s, jitter: full}
    breaker: {failures: 5, open_timeout: 5s, reset_timeout: 20s}
    budget: {ratio: 0.1}
    rules:
      - {match: rate_limited, max_attempts: 10}
