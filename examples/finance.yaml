# Limits for a brokerage's API, explained in docs/money.md.
# Try: JWT_SECRET=$(openssl rand -hex 32) penstock check examples/finance.yaml
gateway:
  listen: 127.0.0.1:8080
  upstream: http://127.0.0.1:3000
api: {listen: 127.0.0.1:8081}   # for the back office's own programs
admin: {listen: 127.0.0.1:9090, show_keys: [jwt.sub]}
jwt:
  secret: "${JWT_SECRET}"
decision_log: decisions.jsonl
unmatched: refuse               # a route that no rule names is a mistake, not an unlimited one
# With several nodes, add: redis: {url: "redis://127.0.0.1:6379"}

rules:
  # Trading: a short burst is normal, and it is better to delay an order briefly than to refuse it.
  - name: orders
    match: {method: POST, path: /orders}
    key: [jwt.sub]
    algorithm: token-bucket
    rate: 10/s
    capacity: 20
    max_wait: 200ms

  # Queries: one page loads many quotes at once. The customer's plan, a claim of the token, sets the rate.
  - name: quotes
    match: {method: GET, path: "/quotes/*"}
    key: [jwt.sub]
    algorithm: token-bucket
    rate: 50/s
    tier: jwt.plan
    tiers: {professional: 500/s}

  # Risk control: never more than five in any span of ten minutes.
  - name: withdrawals
    match: {method: POST, path: /withdrawals}
    key: [jwt.sub]
    algorithm: sliding-window
    rate: 5/10min

  # Daily amounts: exact to the cent, and reset at midnight in the time zone of the accounts. A transfer that the
  # backend rejects costs nothing, and one that is sent twice is charged once. A claim can set a customer's own limit.
  - name: daily-amount
    match: {method: POST, path: [/transfers, /withdrawals]}
    key: [jwt.sub]
    cost: body.amount
    decimals: 2
    algorithm: fixed-window
    rate: 50000/day
    timezone: Asia/Shanghai
    limit_from: jwt.daily_limit
    refund: [4xx]
    idempotency: header.idempotency-key

  # The same over any 30 days, so that nobody moves twice as much around the end of a month.
  - name: monthly-amount
    match: {method: POST, path: [/transfers, /withdrawals]}
    key: [jwt.sub]
    cost: body.amount
    decimals: 2
    algorithm: sliding-window
    rate: 200000/30day
    refund: [4xx]
    idempotency: header.idempotency-key

  # Repeats are free under the two rules above, so this one bounds them.
  - name: transfers
    match: {method: POST, path: /transfers}
    key: [jwt.sub]
    algorithm: token-bucket
    rate: 60/min

  # Foreign exchange: a quota for each calendar year.
  - name: yearly-exchange
    match: {method: POST, path: /exchanges}
    key: [jwt.sub]
    cost: body.amount
    decimals: 2
    algorithm: fixed-window
    rate: 50000/year
    timezone: Asia/Shanghai
    refund: [4xx]

  # Statements: three for each billing month, which starts on the day that the customer signed up.
  - name: statements
    match: {method: POST, path: /statements}
    key: [jwt.sub]
    algorithm: fixed-window
    rate: 3/month
    billing_date: jwt.customer_since

  # Logins: the third wrong password locks the name for 15 minutes, however it is spelled. A right one clears the count.
  - name: logins
    match: {method: POST, path: /login}
    key: [body.user]
    exact_key: false
    algorithm: sliding-window
    rate: 3/15min
    reset_on: [2xx]
    refund: [5xx]
    block_for: 15min

  # Reconciliation: the backend gets one request every 10 ms, even if a whole batch arrives at once.
  - name: reconciliation
    match: {path: "/reconcile/*"}
    algorithm: leaky-bucket
    rate: 100/s
    capacity: 2000

  # Export: one every ten seconds for each customer, and up to two more may wait in the queue.
  - name: exports
    match: {path: "/export/*"}
    key: [jwt.sub]
    algorithm: leaky-bucket
    rate: 1/10s
    capacity: 3
