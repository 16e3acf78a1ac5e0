# A shop on the day of a sale, as `make run` serves it. docs/flash-sale.md walks through it.
# The sale's figures are small, so that you can watch it by hand.
gateway:
  listen: "127.0.0.1:${PORT:-8080}"
  upstream: "http://127.0.0.1:${SHOP_PORT:-3000}"

# The dashboard, the metrics and `penstock admin`.
admin:
  listen: "127.0.0.1:${ADMIN_PORT:-9090}"

# Uncomment this, and all gateways share the lines, the passes and the stock:
# redis: {url: "redis://127.0.0.1:6379"}

rules:
  # The total rate that the shop can handle.
  - name: shop
    algorithm: token-bucket
    rate: 2000/s
    # Under load, ordinary browsing is refused first, then the sale's pages, and checkout last.
    priority:
      - {match: {path: ["/cart/*", "/checkout/*", "/buy/*"]}, reserve: 20%}
      - {match: {path: "/sale/*"}, reserve: 30%}
    on_refuse: {status: 503, file: busy.html, reload: true}

  # The door. Every item has its own line, so a popular item does not hold up the others. The rule covers /buy too, so
  # a client that goes straight there joins the same line.
  - name: sale
    match: {path: ["/sale/{item}", "/buy/{item}"], param.item: &items [teapot, kettle, lamp]}
    key: [param.item]
    algorithm: token-bucket
    rate: 2/s  # visitors who are let in
    on_refuse:
      waiting_room:
        # Visitors who come before this time are shuffled, so coming early gains nothing.
        opens_at: ${OPENS_AT:-2027-06-18T10:00:00+08:00}
        # A visitor who is let in stays in, until it has been idle this long or the shop ends its pass.
        pass: 5min
        max_visitors: 40
        protects: {path: ["/cart/*", "/checkout/*"]}
        door: /  # where someone without a pass is sent
        closes_with: stock

  # Fifty of each item. An order that the shop rejects, as for a declined card, goes back into stock.
  - name: stock
    match: {method: POST, path: "/buy/{item}", param.item: *items}
    key: [param.item]
    total: 50
    refund: [4xx]

  # One order for each pass. If customers sign in, add the same rule with `key: [jwt.sub]`.
  - name: one-each
    match: {method: POST, path: "/buy/{item}", param.item: *items}
    key: [visitor.sale]
    total: 1
    refund: [4xx]
    on_refuse: {body: "We have your order already. It is one for each visitor."}

  # Programs that watch the stock may ask once in five seconds.
  - name: stock-watchers
    match: {path: /stock}
    key: [ip]
    algorithm: token-bucket
    rate: 1/5s

  # A dry run of a new limit: it reports whom it would refuse, and refuses nobody.
  - name: scrapers
    mode: shadow
    key: [ip]
    algorithm: sliding-window
    rate: 300/min
