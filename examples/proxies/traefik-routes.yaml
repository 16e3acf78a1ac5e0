http:
  middlewares:
    penstock:
      forwardAuth:
        address: "http://127.0.0.1:8081/v1/auth"
        trustForwardHeader: false
        # For a waiting room: the cookie of each rule's pass, and the visitor's id for the application.
        # Many servers read _ as -, so a client's header is removed in both spellings.
        addAuthCookiesToResponse: [penstock-pass-sale]
        authResponseHeaders: [Penstock-Visitor, Penstock_Visitor]
  routers:
    shop: {rule: "PathPrefix(`/`)", middlewares: [penstock], service: shop}
  services:
    shop:
      loadBalancer:
        servers: [{url: "http://127.0.0.1:3000"}]
