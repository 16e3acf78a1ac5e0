/* penstock admin: what the dashboard does, from the command line. */
#include <glib.h>
#include <limits.h>

#include "cli/admin/bulk.h"
#include "cli/admin/print.h"
#include "cli/command.h"

static const char help[] =
        "Usage: penstock admin [OPTION...] ACTION [ARGUMENT...]\n\n"
        "Looks at and changes a running server, through its admin listener.\n\n"
        "Actions:\n"
        "  status                                  rules, overrides and nodes\n"
        "  reload                                  read the rule file again\n"
        "  hot-keys RULE                           the busiest and the most refused keys\n"
        "  key RULE [VALUE...]                     what a key has left\n"
        "  reset RULE [VALUE...]                   forget what a key has used\n"
        "  explain NAME=VALUE... [--cost N]        how each rule would judge a request, which is not charged\n"
        "  override RULE LIMIT [VALUE...] --for DURATION [--capacity N]\n"
        "                                          give the rule, or one key, another limit, such as 500/s\n"
        "  force RULE open|closed --for DURATION   hold a breaker in that state\n"
        "  end ID                                  end an override early\n"
        "  pause|open|close RULE [VALUE...] [--message TEXT]\n"
        "                                          set the state of a waiting room, or of one key's line\n"
        "  restock RULE AMOUNT [VALUE...]          add to a total\n"
        "  top-up RULE AMOUNT [VALUE...]           give a key more\n"
        "  load RULE AMOUNT [VALUE...] [--at TIME] record what a key has used under another limiter\n"
        "  set-limit RULE LIMIT VALUE...           give a key a limit of its own, with no end\n"
        "  unset-limit RULE VALUE...|--stale       end it, or those that no longer fit the rule's key\n"
        "  list-limits RULE                        print those limits as CSV\n\n"
        "A key has one VALUE for each attribute in the rule's `key`. For many keys, give restock, top-up, load,\n"
        "set-limit or unset-limit only the RULE, and --file.\n\n"
        "Options:\n"
        "  --file FILE            CSV or JSON Lines with a key and its amount or limit in each row; - for stdin\n"
        "  --dry-run              only check the file\n"
        "  --idempotency-key KEY  restock, top up or load only once in a day, however often this is run with KEY\n"
        "  --tier TIER, --limit N, --billing-date DATE\n"
        "                         for key, restock, top-up and load: what the key's requests say of its limit\n"
        "  --url URL              default: $PENSTOCK_ADMIN_URL, else http://127.0.0.1:9090\n"
        "  --ca FILE              trust this authority for an https:// address\n"
        "  --cert FILE            a client certificate with its key, in PEM\n"
        "  --json                 print the answer as JSON\n\n"
        "The listener's token is taken from $PENSTOCK_ADMIN_TOKEN.\n";

/* The parsed command line. */
struct admin_args {
	struct admin_client client;
	bool as_json;
	json_t *body; /* the request's body; at first it holds the options that only some actions take */
	const char *action;
	char **words; /* after the action */
	int count;
};

/* Each of these adds arguments to the body. Returns: false for an argument that is not UTF-8 or is malformed. */

static bool set_text(json_t *object, const char *name, const char *text)
{
	return !json_object_set_new(object, name, json_string(text));
}

static bool set_rule_and_key(const struct admin_args *args, int first_value)
{
	json_t *key = json_array();
	bool is_valid = !json_object_set_new(args->body, "key", key);
	for (int i = first_value; is_valid && i < args->count; i++)
		is_valid = !json_array_append_new(key, json_string(args->words[i]));
	return is_valid && set_text(args->body, "rule", args->words[0]);
}

static bool compose_key(const struct admin_args *args)
{
	return set_rule_and_key(args, 1);
}

static bool compose_override(const struct admin_args *args)
{
	return set_rule_and_key(args, 2) && set_text(args->body, "limit", args->words[1]);
}

static bool compose_force(const struct admin_args *args)
{
	return set_rule_and_key(args, 2) && set_text(args->body, "breaker", args->words[1]);
}

static bool compose_room(const struct admin_args *args)
{
	const char *state = !strcmp(args->action, "pause")   ? "paused"
	                    : !strcmp(args->action, "close") ? "closed"
	                                                     : "open";
	return set_rule_and_key(args, 1) && set_text(args->body, "state", state);
}

static bool compose_amount(const struct admin_args *args)
{
	return set_rule_and_key(args, 2) && set_text(args->body, "amount", args->words[1]);
}

static bool compose_unset(const struct admin_args *args)
{
	return set_rule_and_key(args, 1) && !json_object_set_new(args->body, "limit", json_null());
}

static bool compose_request(const struct admin_args *args)
{
	json_t *attributes = json_object();
	bool is_valid = !json_object_set_new(args->body, "attributes", attributes);
	for (int i = 0; is_valid && i < args->count; i++) {
		g_auto(GStrv) pair = g_strsplit(args->words[i], "=", 2);
		is_valid = g_strv_length(pair) == 2 && set_text(attributes, pair[0], pair[1]);
	}
	return is_valid;
}

#define AMOUNT_USAGE "RULE AMOUNT [VALUE...], or RULE --file FILE"
#define ADJUSTS " tier limit billing-date idempotency-key file dry-run "

static const struct admin_action {
	const char *name, *usage;
	int least, most;           /* how many arguments it takes */
	const char *options;       /* those that it takes besides the common ones, each between spaces */
	const char *method, *path; /* the first argument is appended to a path that ends in a slash */
	bool (*compose)(const struct admin_args *args);
	void (*print)(const json_t *answer); /* NULL for the listing, which takes many calls */
} actions[] = {
	{ "status", "no arguments", 0, 0, "", "GET", "status", NULL, print_status },
	{ "reload", "no arguments", 0, 0, "", "POST", "reload", NULL, print_reload },
	{ "hot-keys", "RULE", 1, 1, "", "GET", "hot-keys/", NULL, print_hot_keys },
	{ "key", "RULE [VALUE...]", 1, INT_MAX, " tier limit billing-date ", "POST", "key", compose_key, print_key },
	{ "reset", "RULE [VALUE...]", 1, INT_MAX, "", "POST", "reset", compose_key, print_reset },
	{ "explain", "NAME=VALUE...", 0, INT_MAX, " cost ", "POST", "explain", compose_request, print_explanation },
	{ "override", "RULE LIMIT [VALUE...] --for DURATION", 2, INT_MAX, " for capacity ", "POST", "overrides",
	  compose_override, print_override },
	{ "force", "RULE open|closed --for DURATION", 2, 2, " for ", "POST", "overrides", compose_force,
	  print_override },
	{ "end", "ID", 1, 1, "", "DELETE", "overrides/", NULL, print_end },
	{ "pause", "RULE [VALUE...]", 1, INT_MAX, " message ", "POST", "rooms", compose_room, print_room },
	{ "open", "RULE [VALUE...]", 1, INT_MAX, " message ", "POST", "rooms", compose_room, print_room },
	{ "close", "RULE [VALUE...]", 1, INT_MAX, " message ", "POST", "rooms", compose_room, print_room },
	{ "restock", AMOUNT_USAGE, 2, INT_MAX, ADJUSTS, "POST", "restock", compose_amount, print_adjusted },
	{ "top-up", AMOUNT_USAGE, 2, INT_MAX, ADJUSTS, "POST", "top-up", compose_amount, print_adjusted },
	{ "load", AMOUNT_USAGE, 2, INT_MAX, ADJUSTS "at ", "POST", "load", compose_amount, print_adjusted },
	{ "set-limit", "RULE LIMIT VALUE..., or RULE --file FILE", 3, INT_MAX, " file dry-run ", "POST",
	  "standing-overrides", compose_override, print_standing_change },
	{ "unset-limit", "RULE VALUE..., RULE --file FILE, or RULE --stale", 2, INT_MAX, " file dry-run stale ", "POST",
	  "standing-overrides", compose_unset, print_standing_change },
	{ "list-limits", "RULE", 1, 1, "", "GET", "standing-overrides/", NULL, NULL },
	{ 0 },
};

static const char *option_text(const struct admin_args *args, const char *name)
{
	return json_string_value(json_object_get(args->body, name));
}

/* Returns: an exit_status. */
static int check_args(const struct admin_action *action, const struct admin_args *args)
{
	const char *option;
	const json_t *value;
	json_object_foreach (args->body, option, value) {
		g_autofree char *spaced = g_strconcat(" ", option, " ", NULL);
		if (!strstr(action->options, spaced))
			return usage_error("admin", "--%s does not go with %s", option, action->name);
	}
	const bool has_file = option_text(args, "file"), is_stale = option_text(args, "stale");
	if (has_file &&
	    json_object_size(args->body) > 1u + !!option_text(args, "dry-run") + !!option_text(args, "idempotency-key"))
		return usage_error("admin", "with --file, what is said of each key goes in the file's columns");
	if (!has_file && option_text(args, "dry-run"))
		return usage_error("admin", "--dry-run needs --file");
	const bool lacks_duration = strstr(action->options, " for ") && !option_text(args, "for");
	if (has_file || is_stale ? args->count != 1
	                         : args->count < action->least || args->count > action->most || lacks_duration ||
	                                   (action->compose && !action->compose(args)))
		return usage_error("admin", "%s takes %s", action->name, action->usage);
	return EXIT_OK;
}

static int send_file(const struct admin_action *action, struct admin_args *args)
{
	const char *value_name = action->compose == compose_amount ? "amount" : "limit";
	return bulk_send(&args->client,
	                 &(struct bulk_send){ .file = option_text(args, "file"),
	                                      .rule = args->words[0],
	                                      .path = action->path,
	                                      .value_name = action->compose == compose_unset ? NULL : value_name,
	                                      .idempotency_key = option_text(args, "idempotency-key"),
	                                      .is_dry_run = option_text(args, "dry-run"),
	                                      .as_json = args->as_json });
}

static void rename_field(json_t *body, const char *option, const char *field)
{
	if (!json_object_set(body, field, json_object_get(body, option)))
		json_object_del(body, option);
}

static int call_once(const struct admin_action *action, struct admin_args *args)
{
	g_autofree char *rest =
	        g_uri_escape_string(g_str_has_suffix(action->path, "/") ? args->words[0] : "", NULL, false);
	g_autofree char *path = g_strconcat(action->path, rest, NULL);
	rename_field(args->body, "idempotency-key", "idempotency_key");
	rename_field(args->body, "billing-date", "billing_date");
	json_t *answer;
	int status = admin_call(&args->client, action->method, path, action->compose ? args->body : NULL, &answer);
	if (status)
		return status;
	if (args->as_json) {
		json_dumpf(answer, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
		putchar('\n');
	} else {
		action->print(answer);
	}
	status = admin_check_done(answer);
	json_decref(answer);
	return status;
}

static int run_action(struct admin_args *args)
{
	static const struct admin_action end_stale = { .method = "DELETE",
		                                       .path = "stale-standing-overrides/",
		                                       .print = print_standing_change };
	const struct admin_action *action = actions;
	while (action->name && strcmp(action->name, args->action) != 0)
		action++;
	const int status =
	        action->name ? check_args(action, args) : usage_error("admin", "unknown action '%s'", args->action);
	if (status)
		return status;
	if (option_text(args, "file"))
		return send_file(action, args);
	if (!action->print)
		return bulk_list(&args->client, args->words[0], args->as_json);
	return call_once(option_text(args, "stale") ? &end_stale : action, args);
}

static int read_and_run(int argc, char **argv, struct admin_args *args)
{
	/* The options marked 'b' are for some actions only, and go into the body. */
	static const struct option options[] = {
		{ "url", required_argument, NULL, 'u' },     { "ca", required_argument, NULL, 'a' },
		{ "cert", required_argument, NULL, 'c' },    { "json", no_argument, NULL, 'j' },
		{ "for", required_argument, NULL, 'b' },     { "capacity", required_argument, NULL, 'b' },
		{ "tier", required_argument, NULL, 'b' },    { "cost", required_argument, NULL, 'b' },
		{ "message", required_argument, NULL, 'b' }, { "at", required_argument, NULL, 'b' },
		{ "file", required_argument, NULL, 'b' },    { "idempotency-key", required_argument, NULL, 'b' },
		{ "limit", required_argument, NULL, 'b' },   { "billing-date", required_argument, NULL, 'b' },
		{ "dry-run", no_argument, NULL, 'b' },       { "stale", no_argument, NULL, 'b' },
		{ "help", no_argument, NULL, 'h' },          { 0 },
	};
	for (int option, index; (option = getopt_long(argc, argv, ":h", options, &index)) != -1;) {
		if (option == 'h') {
			fputs(help, stdout);
			return EXIT_OK;
		}
		if (option == '?' || option == ':')
			return option_error(argv, option);
		if (option == 'j')
			args->as_json = true;
		else if (option == 'u')
			args->client.url = optarg;
		else if (option == 'a')
			args->client.ca = optarg;
		else if (option == 'c')
			args->client.certificate = optarg;
		else if (!set_text(args->body, options[index].name, optarg ? optarg : ""))
			return usage_error("admin", "--%s is not UTF-8", options[index].name);
	}
	if (optind == argc)
		return usage_error("admin", "admin needs an action, such as status");
	args->words = argv + optind + 1;
	args->count = argc - optind - 1;
	args->action = argv[optind];
	return run_action(args);
}

int admin_command(int argc, char **argv)
{
	const char *url = getenv("PENSTOCK_ADMIN_URL"), *token = getenv("PENSTOCK_ADMIN_TOKEN");
	struct admin_args args = { .client = { url && *url ? url : "http://127.0.0.1:9090",
		                               .token = token && *token ? token : NULL },
		                   .body = json_object() };
	const int status = read_and_run(argc, argv, &args);
	admin_client_close(&args.client);
	json_decref(args.body);
	return status;
}
