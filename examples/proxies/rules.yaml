# For the proxies in this folder. Each listens on 127.0.0.1:8080, in front of an application on 127.0.0.1:3000.
api: {listen: 127.0.0.1:8081}

rules:
  - name: login
    match: {method: POST, path: /login}
    key: [ip]
    algorithm: sliding-window
    rate: 3/min
  - name: exports
    match: {path: /export}
    algorithm: leaky-bucket
    rate: 4/s
  - name: sale
    match: {path: /sale}
    algorithm: token-bucket
    rate: 1/s
    on_refuse:
      waiting_room: {pass: 15min, protects: {path: /checkout}}
