openapi: 3.1.0
info:
  title: Penstock
  version: "1"
  description: Rate limit decisions. Times are seconds. A body can be 1 MiB long at most.
servers:
  - url: http://127.0.0.1:8081
security: [{bearer: []}, {header: []}, {}]

paths:
  /v1/check:
    post:
      operationId: check
      summary: Decide one request, or a batch of separate requests
      parameters:
        - name: Idempotency-Key
          in: header
          description: A repeat with this key gets the first answer and is not charged, unless that was refunded. It covers a whole batch.
          schema: {type: string, minLength: 1, maxLength: 255}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              oneOf:
                - $ref: "#/components/schemas/Request"
                - {type: array, maxItems: 1000, items: {$ref: "#/components/schemas/Request"}}
            example: {attributes: {user: u1}, cost: 1}
      responses:
        "200":
          description: Allowed; or a batch's answers, in order
          content:
            application/json:
              schema:
                oneOf:
                  - $ref: "#/components/schemas/Decision"
                  - type: array
                    items:
                      oneOf: [{$ref: "#/components/schemas/Decision"}, {$ref: "#/components/schemas/Problem"}]
        "429":
          description: Denied for now, or never possible
          headers:
            Retry-After: {$ref: "#/components/headers/RetryAfter"}
          content:
            application/json: {schema: {$ref: "#/components/schemas/Decision"}}
        "503":
          description: Unavailable; not the caller's fault
          content:
            application/json: {schema: {$ref: "#/components/schemas/Decision"}}
            application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/NoToken"}
        "409":
          description: The first call with this idempotency key has not been answered within 5 seconds
          content:
            application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}
        "422":
          description: This idempotency key was used for another request
          content:
            application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/refund:
    post:
      operationId: refund
      summary: End a receipt and give its cost back
      requestBody: {$ref: "#/components/requestBodies/Ending"}
      responses: &ending
        "204": {description: The receipt has ended}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/NoToken"}
        "404":
          description: Not a live receipt. It has been ended, has expired, or was never issued
          content:
            application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}
        "503":
          description: It is not known whether the receipt has ended. Send the same call again, until it gets 204 or 404
          headers:
            Retry-After: {$ref: "#/components/headers/RetryAfter"}
          content:
            application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/settle:
    post:
      operationId: settle
      summary: End a receipt with its true cost, higher or lower
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [receipt]
              anyOf: [{required: [cost]}, {required: [attributes]}]
              additionalProperties: false
              properties:
                receipt: {$ref: "#/components/schemas/Receipt"}
                cost: {$ref: "#/components/schemas/Cost"}
                attributes:
                  description: The true values of attributes that rules take their cost from
                  type: object
                  additionalProperties: {$ref: "#/components/schemas/Cost"}
                outcome: {$ref: "#/components/schemas/Outcome"}
                duration: {$ref: "#/components/schemas/Duration"}
      responses: *ending

  /v1/release:
    post:
      operationId: release
      summary: End a receipt and release its permits. Its cost stays charged
      requestBody: {$ref: "#/components/requestBodies/Ending"}
      responses: *ending

  /v1/report:
    post:
      operationId: report
      summary: End a receipt with the outcome of the work, for breakers, adaptive limits and refunds by status
      requestBody:
        required: true
        content:
          application/json:
            schema:
              allOf: [{$ref: "#/components/schemas/Ending"}, {required: [outcome]}]
      responses: *ending

  /v1/auth:
    get:
      operationId: auth
      summary: Forward auth, with any method. The other headers are the client's
      security: [{header: []}, {}]
      parameters: &forwarded
        - {name: X-Forwarded-For, in: header, schema: {type: string}}
        - {name: X-Forwarded-Method, in: header, schema: {type: string}}
        - {name: X-Forwarded-Host, in: header, schema: {type: string}}
        - {name: X-Forwarded-Uri, in: header, schema: {type: string}}
      responses:
        "200": {description: "Allowed, and any wait is over"}
        "429":
          description: Refused. A rule's on_refuse may change the status and the body
          headers:
            Retry-After: {$ref: "#/components/headers/RetryAfter"}
          content:
            application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/auth/nginx:
    get:
      operationId: authForNginx
      summary: The same for nginx's auth_request, which cannot pass on a 429
      security: [{header: []}, {}]
      parameters: *forwarded
      responses:
        "200": {description: "Allowed, and any wait is over"}
        "403":
          description: Refused
          headers:
            X-Penstock-Status: {description: The status of /v1/auth, required: true, schema: {type: integer}}
            Retry-After: {$ref: "#/components/headers/RetryAfter"}
          content:
            application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/auth/accel:
    get:
      operationId: authForNginxWithPages
      summary: The same for an nginx that proxies the request here, and so relays a refusal whole
      security: [{header: []}, {}]
      parameters: *forwarded
      responses:
        "200":
          description: Allowed, and any wait is over
          headers:
            X-Accel-Redirect: {description: "The named location `@admitted`", required: true, schema: {type: string}}
        "429":
          description: Refused, as by /v1/auth
          content:
            application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/openapi.yaml:
    get:
      operationId: describe
      summary: This description
      responses:
        "200": {description: This description, content: {application/yaml: {}}}

  /healthz:
    get:
      operationId: health
      summary: Whether the listener is up
      security: []
      responses:
        "200": {description: It is up, content: {text/plain: {}}}

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
    header: {type: apiKey, in: header, name: X-Penstock-Token}

  headers:
    RetryAfter:
      description: Whole seconds, rounded up. Absent if the request can never pass
      schema: {type: integer, minimum: 1}

  requestBodies:
    Ending:
      required: true
      content:
        application/json: {schema: {$ref: "#/components/schemas/Ending"}}

  responses:
    Problem:
      description: Any other failure
      content: &problem
        application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}
    Invalid: {description: Nothing was charged or changed; detail says what is wrong, content: *problem}
    NoToken: {description: The token is missing or wrong, content: *problem}

  schemas:
    Cost:
      description: An exact decimal, as a number or a string
      type: [number, string]
      minimum: 0
    Receipt: {type: string, pattern: "^[A-Za-z0-9_-]+$", maxLength: 4095}
    Outcome:
      oneOf: [{enum: [success, failure]}, {type: integer, minimum: 100, maximum: 599, description: An HTTP status}]
    Duration: {type: number, minimum: 0, description: "How long the work took. Default: the time since the request could go ahead"}
    Request:
      type: object
      additionalProperties: false
      properties:
        attributes:
          description: Values are read as text. A null is left out, a list gives several values, and nested objects give dotted names
          type: object
          maxProperties: 256
        cost: {$ref: "#/components/schemas/Cost", description: "0 gets the verdict and charges nothing. Default: 1"}
        hold: {type: boolean, default: true, description: Whether the answer is held back until any wait is over}
        receipt: {type: boolean, default: false, description: Ask for a receipt even if no rule needs one}
        idempotency_key: {type: string, minLength: 1, maxLength: 255, description: In place of the Idempotency-Key header}
        details: {type: boolean, default: false, description: Add `rules` to the answer}
        max_wait: {type: number, minimum: 0, description: "The longest wait to accept. It can only shorten a rule's"}
    Decision:
      type: object
      required: [verdict, rule, wait, retry_after, remaining]
      additionalProperties: false
      properties:
        verdict: {enum: [allow, deny, never, unavailable]}
        rule: {type: [string, "null"], description: "The rule that refused, or else the one with the least left"}
        wait: {type: number, minimum: 0, description: What you still have to wait before going ahead}
        retry_after: {type: [number, "null"], exclusiveMinimum: 0}
        remaining: {type: [number, "null"], minimum: 0, description: Null if nothing limits the request}
        receipt: {$ref: "#/components/schemas/Receipt"}
        rules:
          description: With `details`, each rule that covers the request, in file order
          type: array
          items: {$ref: "#/components/schemas/RuleDetail"}
    RuleDetail:
      type: object
      required: [rule, verdict, limit, remaining]
      additionalProperties: false
      properties:
        rule: {type: string}
        verdict: {enum: [allow, deny, never, unavailable], description: This rule's own}
        limit: {type: [number, "null"], minimum: 0, description: "The most that this key can have left. Null if nothing is counted"}
        remaining: {type: [number, "null"], minimum: 0, description: "Exact. Null if nothing is counted, or it is not known"}
        shadow: {const: true, description: "The rule is in shadow mode, and refuses nothing"}
    Ending:
      type: object
      required: [receipt]
      additionalProperties: false
      properties:
        receipt: {$ref: "#/components/schemas/Receipt"}
        outcome: {$ref: "#/components/schemas/Outcome"}
        duration: {$ref: "#/components/schemas/Duration"}
    Problem:
      type: object
      required: [status, detail]
      properties:
        status: {type: integer}
        detail: {type: string}
