/* penstock admin: what the dashboard does, from the command line. */
#include <curl/curl.h>
#include <glib.h>
#include <limits.h>

#include "cli/admin/print.h"
#include "cli/command.h"
#include "util/buffer.h"

#define CONNECT_S 5L
#define TIMEOUT_S 60L
#define ANSWER_BYTES_MAX (64 << 20)

static const char help[] =
        "Usage: penstock admin [OPTION...] ACTION [ARGUMENT...]\n\n"
        "Looks at and changes a running server, through its admin listener.\n\n"
        "Actions:\n"
        "  status                                  rules, overrides and nodes\n"
        "  reload                                  read the rule file again\n"
        "  hot-keys RULE                           the busiest and the most refused keys\n"
        "  key RULE [VALUE...] [--tier TIER]       what a key has left\n"
        "  reset RULE [VALUE...]                   forget what a key has used\n"
        "  explain NAME=VALUE... [--cost N]        how each rule would judge a request, which is not charged\n"
        "  override RULE LIMIT [VALUE...] --for DURATION [--capacity N]\n"
        "                                          give the rule, or one key, another limit, such as 500/s\n"
        "  force RULE open|closed --for DURATION   hold a breaker in that state\n"
        "  end ID                                  end an override early\n\n"
        "A key has one VALUE for each attribute in the rule's `key`.\n\n"
        "Options:\n"
        "  --url URL    default: $PENSTOCK_ADMIN_URL, else http://127.0.0.1:9090\n"
        "  --ca FILE    trust this authority for an https:// address\n"
        "  --cert FILE  a client certificate with its key, in PEM\n"
        "  --json       print the answer as JSON\n\n"
        "The listener's token is taken from $PENSTOCK_ADMIN_TOKEN.\n";

struct admin_client {
	const char *url;
	const char *token, *ca, *certificate; /* each may be NULL */
};

static size_t on_data(char *bytes, size_t size, size_t count, void *context)
{
	struct buffer *text = context;
	buffer_append_bytes(text, bytes, size * count);
	return text->failed || text->length > ANSWER_BYTES_MAX ? 0 : size * count;
}

static void set_up(CURL *curl, const struct admin_client *client)
{
	curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
	curl_easy_setopt(curl, CURLOPT_PROXY, ""); /* a proxy from the environment would see the token */
	curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_S);
	curl_easy_setopt(curl, CURLOPT_TIMEOUT, TIMEOUT_S);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
	curl_easy_setopt(curl, CURLOPT_SSLCERT, client->certificate);
	if (client->ca)
		curl_easy_setopt(curl, CURLOPT_CAINFO, client->ca);
	if (client->token) {
		curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
		curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, client->token);
	}
}

static int read_answer(const struct admin_client *client, long status, struct penstock_text text, json_t **answer)
{
	json_t *value = json_loadb(text.bytes, text.length, 0, NULL);
	const char *detail = json_string_value(json_object_get(value, "detail"));
	if (status == 200 && value) {
		*answer = value;
		return EXIT_OK;
	}
	if (detail)
		print_error("%s%s", detail, status == 401 ? ": set PENSTOCK_ADMIN_TOKEN" : "");
	else
		print_error("%s answers with status %ld, and not as an admin listener would", client->url, status);
	json_decref(value);
	return detail && status / 100 == 4 ? EXIT_BAD_INPUT : EXIT_FAILED;
}

/* `body` may be NULL. Any failure is printed. Returns: an exit_status; with EXIT_OK, *answer is set. */
static int admin_call(const struct admin_client *client, const char *method, const char *path, const json_t *body,
                      json_t **answer)
{
	CURL *curl = curl_easy_init();
	if (!curl) {
		print_error("out of memory");
		return EXIT_FAILED;
	}
	g_autofree char *url =
	        g_strconcat(client->url, g_str_has_suffix(client->url, "/") ? "" : "/", "v1/", path, NULL);
	struct buffer text = { 0 };
	struct curl_slist *fields = curl_slist_append(NULL, "Content-Type: application/json");
	char *sent = json_dumps(body, JSON_COMPACT), problem[CURL_ERROR_SIZE] = "";
	set_up(curl, client);
	curl_easy_setopt(curl, CURLOPT_URL, url);
	curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, method);
	curl_easy_setopt(curl, CURLOPT_HTTPHEADER, fields);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, &text);
	curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, problem);
	if (sent)
		curl_easy_setopt(curl, CURLOPT_POSTFIELDS, sent);
	const CURLcode code = curl_easy_perform(curl);
	long status = 0;
	curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
	curl_easy_cleanup(curl);
	curl_slist_free_all(fields);
	free(sent);
	const int result = code ? EXIT_FAILED : read_answer(client, status, buffer_text(&text), answer);
	if (code)
		print_error("cannot reach the admin listener at %s: %s", client->url,
		            *problem ? problem : curl_easy_strerror(code));
	ps_buffer_free(&text);
	return result;
}

/* The parsed command line. */
struct admin_args {
	struct admin_client client;
	bool as_json;
	json_t *body; /* the request's body; at first it holds only the options that go into it */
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

static const struct admin_action {
	const char *name, *usage;
	int least, most;           /* how many arguments it takes */
	const char *options;       /* the body options that it takes, each between spaces */
	const char *method, *path; /* the first argument is appended to a path that ends in a slash */
	bool (*compose)(const struct admin_args *args);
	void (*print)(const json_t *answer);
} actions[] = {
	{ "status", "no arguments", 0, 0, "", "GET", "status", NULL, print_status },
	{ "reload", "no arguments", 0, 0, "", "POST", "reload", NULL, print_reload },
	{ "hot-keys", "RULE", 1, 1, "", "GET", "hot-keys/", NULL, print_hot_keys },
	{ "key", "RULE [VALUE...]", 1, INT_MAX, " tier ", "POST", "key", compose_key, print_key },
	{ "reset", "RULE [VALUE...]", 1, INT_MAX, "", "POST", "reset", compose_key, print_reset },
	{ "explain", "NAME=VALUE...", 0, INT_MAX, " cost ", "POST", "explain", compose_request, print_explanation },
	{ "override", "RULE LIMIT [VALUE...] --for DURATION", 2, INT_MAX, " for capacity ", "POST", "overrides",
	  compose_override, print_override },
	{ "force", "RULE open|closed --for DURATION", 2, 2, " for ", "POST", "overrides", compose_force,
	  print_override },
	{ "end", "ID", 1, 1, "", "DELETE", "overrides/", NULL, print_end },
	{ 0 },
};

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
	const bool lacks_duration = strstr(action->options, " for ") && !json_object_get(args->body, "for");
	if (args->count < action->least || args->count > action->most || lacks_duration ||
	    (action->compose && !action->compose(args)))
		return usage_error("admin", "%s takes %s", action->name, action->usage);
	return EXIT_OK;
}

static int run_action(const char *name, const struct admin_args *args)
{
	const struct admin_action *action = actions;
	while (action->name && strcmp(action->name, name) != 0)
		action++;
	int status = action->name ? check_args(action, args) : usage_error("admin", "unknown action '%s'", name);
	if (status)
		return status;
	g_autofree char *rest =
	        g_uri_escape_string(g_str_has_suffix(action->path, "/") ? args->words[0] : "", NULL, false);
	g_autofree char *path = g_strconcat(action->path, rest, NULL);
	json_t *answer;
	if ((status = admin_call(&args->client, action->method, path, action->compose ? args->body : NULL, &answer)))
		return status;
	if (args->as_json) {
		json_dumpf(answer, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
		putchar('\n');
	} else {
		action->print(answer);
	}
	json_decref(answer);
	return EXIT_OK;
}

static int read_and_run(int argc, char **argv, struct admin_args *args)
{
	/* The options marked 'b' go into the request's body. */
	static const struct option options[] = {
		{ "url", required_argument, NULL, 'u' },  { "ca", required_argument, NULL, 'a' },
		{ "cert", required_argument, NULL, 'c' }, { "json", no_argument, NULL, 'j' },
		{ "for", required_argument, NULL, 'b' },  { "capacity", required_argument, NULL, 'b' },
		{ "tier", required_argument, NULL, 'b' }, { "cost", required_argument, NULL, 'b' },
		{ "help", no_argument, NULL, 'h' },       { 0 },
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
		else if (!set_text(args->body, options[index].name, optarg))
			return usage_error("admin", "--%s is not UTF-8", options[index].name);
	}
	if (optind == argc)
		return usage_error("admin", "admin needs an action, such as status");
	args->words = argv + optind + 1;
	args->count = argc - optind - 1;
	return run_action(argv[optind], args);
}

int admin_command(int argc, char **argv)
{
	const char *url = getenv("PENSTOCK_ADMIN_URL"), *token = getenv("PENSTOCK_ADMIN_TOKEN");
	struct admin_args args = { .client = { url && *url ? url : "http://127.0.0.1:9090",
		                               .token = token && *token ? token : NULL },
		                   .body = json_object() };
	const int status = read_and_run(argc, argv, &args);
	json_decref(args.body);
	return status;
}
