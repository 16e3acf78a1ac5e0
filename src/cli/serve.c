/* penstock serve: run the listeners that a rule file names. */
#include "cli/command.h"
#include "server/server.h"

static const char help[] = "Usage: penstock serve [--watch] RULES\n\n"
                           "Runs the listeners that the rule file names, until it is told to stop.\n\n"
                           "Options:\n"
                           "  --watch  reload the rule file whenever it changes\n\n"
                           "Signals:\n"
                           "  SIGTERM  fail /healthz, finish the requests in progress, and exit with 0\n"
                           "  SIGINT   the same, without waiting for load balancers to notice\n"
                           "  SIGHUP   reload the rule file and the certificates, and reopen the access log\n";

int serve_command(int argc, char **argv)
{
	int watch = false, status;
	const struct option known[] = { { "help", no_argument, NULL, 'h' },
		                        { "watch", no_argument, &watch, true },
		                        { 0 } };
	if (!read_flags(argc, argv, known, help, &status))
		return status;
	if (argc - optind != 1)
		return usage_error(argv[0], "serve takes one rule file");
	struct penstock_error error;
	const enum server_result result = server_run(argv[optind], watch, &error);
	if (result == SERVER_STOPPED)
		return EXIT_OK;
	print_error("%s", error.message);
	return result == SERVER_MISCONFIGURED ? EXIT_BAD_INPUT : EXIT_FAILED;
}
