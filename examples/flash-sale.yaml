# A shop on the day of a sale, as `make run` serves it. docs/flash-sale.md walks through it.
# The dates are in the past, so that the sale is on whenever you try it.
gateway:
  listen: "127.0.0.1:${PORT:-8080}"
  upstream: "http://127.0.0.1:${SHOP_PORT:-3000}"

# The dashboard and the metrics. Port 0 picks any free port.
admin:
  listen: "127.0.0.1:${ADMIN_PORT:-0}"

# Uncomment this, and all gateways share the limits and the waiting room:
# redis: {url: "redis://127.0.0.1:6379"}

rules:
  # The total rate that the shop can handle.
  - name: shop
    algorithm: token-bucket
    rate: 2000/s
    # More servers come up before the sale, and the limit rises with them.
    ramp: {from: 500/s, start: 2025-11-28T09:50:00+08:00, over: 10m}
    # Under load, ordinary browsing is refused first, then the sale's pages, and checkout last.
    priority:
      - {match: {path: ["/checkout/*", "/buy/*"]}, reserve: 20%}
      - {match: {path: "/sale/*"}, reserve: 30%}
    on_refuse: {status: 503, file: busy.html, headers: {Refresh: "{retry_after}"}}

  # The entry page of each item on sale. Every item has its own limit and its own line of waiting visitors, so a popular
  # item does not hold up the others.
  - name: sale
    match: {method: GET, path: "/sale/{item}"}
    active: {from: 2025-11-28T09:00:00+08:00}
    key: [param.item]
    algorithm: token-bucket
    rate: 200/s
    # An item that nobody was looking at starts at a third of its rate, while the caches fill.
    warmup: 30s
    # The teapot's rate is low enough to try by hand: open /sale/teapot in a browser, and reload.
    overrides: {teapot: 1/5s, "gift-*": 500/s}
    on_refuse:
      waiting_room:
        # Visitors who come before this time are shuffled, so coming early gains nothing.
        opens_at: 2025-11-28T10:00:00+08:00
        tickets_per_ip: 100/min

  # One order every five seconds for each customer, who in this example is identified by address. The addresses of the
  # shop's own tills get a higher rate.
  - name: orders
    match: {method: POST, path: "/buy/{item}"}
    key: [ip]
    algorithm: token-bucket
    rate: 1/5s
    # A tier can come from any attribute that clients cannot choose, such as jwt.plan.
    tier: ip
    tiers: {192.0.2.0/24: 20/s}
    on_refuse: {body: "One order at a time, please. Try again in {retry_after} s.\n请 {retry_after} 秒后再试。\n"}

  # Search is costly. Requests over its limit are redirected to the front page.
  - name: search
    match: {path: /search}
    algorithm: sliding-window
    rate: 50/s
    on_refuse: {redirect: /}

  # Requests over this limit go to a cheaper server, which has the same suggestions for everybody.
  - name: suggestions
    match: {path: /suggestions}
    algorithm: fixed-window
    rate: 100/s
    on_refuse: {upstream: "http://127.0.0.1:${FALLBACK_PORT:-3001}"}

  # A dry run of a new limit, in the evenings only: it reports whom it would refuse, and refuses nobody.
  - name: scrapers
    mode: shadow
    active: {hours: "18:00-23:00", timezone: Asia/Shanghai}
    key: [ip]
    algorithm: sliding-window
    rate: 300/min
