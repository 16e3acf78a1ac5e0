# The gateway is the first of three layers of protection. The other two are in the shop itself: a rate limit on orders in
# shop.c, and a concurrency limit and a breaker in orders_postgres.c. examples/shop/run fills in the shop's port.
gateway:
  listen: 127.0.0.1:0
  upstream: http://127.0.0.1:${SHOP_PORT}

rules:
  - name: orders-per-user
    match: {method: POST, path: "/buy/{item}"}
    key: [header.x-user-id]
    algorithm: token-bucket
    rate: 1/5s

  - name: orders-per-item
    match: {method: POST, path: "/buy/{item}"}
    key: [param.item]
    algorithm: token-bucket
    rate: 1000/s
