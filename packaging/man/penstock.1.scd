penstock(1)

# NAME

penstock - limit the rate of requests, by the rules in one file

# SYNOPSIS

*penstock* _command_ [_option_...] _argument_...

# COMMANDS

*penstock* _command_ *--help* lists a command's options.

*serve* _rules_
	Run the listeners that the rule file names: the gateway, the decision
	service and the dashboard. With *--watch*, reload the file when it changes.

*admin* _action_ [_argument_...]
	Inspect or control a running server. The actions are *status*, *reload*,
	*hot-keys*, *key*, *reset*, *explain*, *override*, *force* and *end*;
	*pause*, *open* and *close* for a waiting room; *restock*, *top-up* and
	*load* for what keys have left; and *set-limit*, *unset-limit* and
	*list-limits* for a key's own limit. *--file* takes many keys from CSV. The
	exit status is 1 if a change has not reached every node. The
	environment variables *PENSTOCK_ADMIN_URL* and *PENSTOCK_ADMIN_TOKEN* give
	the address of the server's admin listener, and its token.

*check* _rules_
	Validate the rule file, and say what each rule allows.

*replay* _rules_ _traffic_
	Run an access log, CSV or JSON Lines through the rules, using the times
	recorded in it, and report who would have been refused. If _traffic_ is *-*,
	it is read from standard input.

*import* _kind_ _file_...
	Convert another limiter's configuration, and print it as a rule file.
	_kind_ is *sentinel*, *resilience4j*, *spring-gateway*, *envoy* or *nginx*.

# SIGNALS

*SIGHUP*
	Read the rule file again, and reopen the access log. If the file has an
	error, the old rules stay in force.

*SIGTERM*
	Finish the requests in progress, save the state and exit.

# EXIT STATUS

0 for success, 1 for a failure while running, 2 for wrong arguments or bad
input. Results go to standard output, and everything else to standard error.

# FILES

_/etc/penstock/penstock.yaml_
	The rule file of the systemd unit.

_/etc/penstock/environment_
	The unit's environment variables, for secrets that the rule file refers to.

_/usr/lib/penstock/penstock-module.so_
	A module for Redis and Valkey that makes shared limits cheaper. Penstock
	uses it automatically on any server that has loaded it.

# SEE ALSO

*penstock.yaml*(5), *libpenstock*(3), and the manual in _share/doc/penstock_
under the installation's prefix.
