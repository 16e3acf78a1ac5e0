# Limits for a brokerage's API. Try: JWT_SECRET=$(openssl rand -hex 32) penstock check examples/finance.yaml
gateway:
  listen: 127.0.0.1:8080
  upstream: http://127.0.0.1:3000
jwt:
  secret: "${JWT_SECRET}"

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

  # Daily amounts: exact to the cent, and reset at midnight in the time zone of the accounts.
  - name: daily-amount
    match: {method: POST, path: [/transfers, /withdrawals]}
    key: [jwt.sub]
    cost: body.amount
    decimals: 2
    algorithm: fixed-window
    rate: 50000/day
    timezone: Asia/Shanghai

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
