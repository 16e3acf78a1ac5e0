# Each of the three gateways reads this file. examples/redis/run fills in the addresses.
gateway:
  listen: 127.0.0.1:0
  upstream: http://127.0.0.1:${SHOP_PORT}
state_file: none  # all counts are in Redis, and three gateways cannot share one state file
redis:
  url: ${REDIS_URL}

rules:
  # Two requests at once from each address, then one every 10 seconds, whichever gateways they go through.
  - name: per-visitor
    key: [ip]
    algorithm: token-bucket
    rate: 6/min
    capacity: 2
