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
	Look at and change a running server: *status*, *reload*, *hot-keys*, *key*,
	*reset*, *explain*, *override*, *force* and *end*. The environment's
	*PENSTOCK_ADMIN_URL* and *PENSTOCK_ADMIN_TOKEN* say where and how.

*check* _rules_
	Validate the rule file, and say what each rule allows.

*replay* _rules_ _traffic_
	Run an access log, CSV or JSON Lines through the rules on the traffic's own
	clock, and sum up who would have been refused. *-* reads standard input.

*import* _kind_ _file_...
	Write another limiter's rules as a rule file. _kind_ is *sentinel*,
	*resilience4j*, *spring-gateway*, *envoy* or *nginx*.

# SIGNALS

*SIGHUP*
	Read the rule file again, and reopen the access log. The old rules go on
	if the file is bad.

*SIGTERM*
	Finish the requests under way, save the state and exit.

# EXIT STATUS

0 for success, 1 for a failure while running, 2 for a wrong call or bad input.
Results go to standard output, and all else to standard error.

# FILES

_/etc/penstock/penstock.yaml_
	The rule file of the systemd unit.

_/etc/penstock/environment_
	The unit's environment, for secrets that the rule file names.

_/usr/lib/penstock/penstock-module.so_
	A module for Redis and Valkey that makes shared limits cheaper. It is used
	on any server that has loaded it.

# SEE ALSO

*penstock.yaml*(5), *libpenstock*(3), and the manual in _share/doc/penstock_
under the installation's prefix.
