penstock.yaml(5)

# NAME

penstock.yaml - the rule file of Penstock

# DESCRIPTION

The file is YAML. Every section is optional. An unknown or repeated setting is
an error. *${NAME}* is replaced by the value of that environment variable.

A rule says which requests it covers (*match*, *unless*), which of their
attributes form its *key*, and what limit each key gets (*algorithm*, *rate*). A
request is admitted only if every rule that covers it allows it, and is then
charged to all of them. A refused request is charged to none.

# ALGORITHMS

A *rate* is a count N per period, such as *5/s*.

*token-bucket*
	Allows a burst of up to *capacity* requests, and then requests at the rate.

*leaky-bucket*
	Queues up to *capacity* requests, and lets them go evenly spaced at the rate.

*sliding-window*
	Never allows more than N in any span of one period.

*fixed-window*
	Allows at most N in each window, such as a calendar day.

# EXAMPLE

```
gateway:
  listen: 127.0.0.1:8080
  upstream: http://127.0.0.1:3000
rules:
  - name: per-address
    key: [ip]
    algorithm: token-bucket
    rate: 5/s
```

# SEE ALSO

*penstock*(1). Every setting is in _share/doc/penstock/docs/rules.md_ under the
installation's prefix, and in the pages beside it.
