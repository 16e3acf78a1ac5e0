#include "cli/admin/client.h"

#include <curl/curl.h>
#include <glib.h>

#include "cli/common/errors.h"
#include "util/buffer.h"

#define CONNECT_S 5L
#define TIMEOUT_S 60L
#define ANSWER_BYTES_MAX (64 << 20)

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
	if ((status == 200 && value) || json_is_string(json_object_get(value, "detail"))) {
		*answer = value;
		return status == 200 ? EXIT_OK : status / 100 == 4 ? EXIT_BAD_INPUT : EXIT_FAILED;
	}
	print_error("%s answers with status %ld, and not as an admin listener would", client->url, status);
	json_decref(value);
	return EXIT_FAILED;
}

int admin_try(struct admin_client *client, const char *method, const char *path, const json_t *body, json_t **answer)
{
	CURL *curl = client->connection = client->connection ? client->connection : curl_easy_init();
	*answer = NULL;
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
	long status = 0, sent_bytes = 0;
	curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
	curl_easy_getinfo(curl, CURLINFO_REQUEST_SIZE, &sent_bytes);
	curl_easy_reset(curl);
	curl_slist_free_all(fields);
	free(sent);
	const int result = code ? EXIT_FAILED : read_answer(client, status, buffer_text(&text), answer);
	const char *cause = *problem ? problem : curl_easy_strerror(code);
	if (code && sent_bytes && strcmp(method, "GET") != 0)
		print_error("no answer came from %s, so it is not known whether the call was carried out: %s",
		            client->url, cause);
	else if (code)
		print_error("cannot reach the admin listener at %s: %s", client->url, cause);
	ps_buffer_free(&text);
	return result;
}

void admin_print_problem(const json_t *problem)
{
	const bool lacks_token = json_integer_value(json_object_get(problem, "status")) == 401;
	if (problem)
		print_error("%s%s", json_string_value(json_object_get(problem, "detail")),
		            lacks_token ? ": set PENSTOCK_ADMIN_TOKEN" : "");
}

int admin_call(struct admin_client *client, const char *method, const char *path, const json_t *body, json_t **answer)
{
	const int status = admin_try(client, method, path, body, answer);
	if (status) {
		admin_print_problem(*answer);
		json_decref(*answer);
		*answer = NULL;
	}
	return status;
}

void admin_client_close(struct admin_client *client)
{
	curl_easy_cleanup(client->connection);
}

int admin_check_done(const json_t *answer)
{
	const char *warning = json_string_value(json_object_get(answer, "warning"));
	const json_t *nodes = json_object_get(answer, "nodes");
	if (!warning)
		return EXIT_OK;
	fflush(stdout);
	print_error("%s", warning);
	for (size_t i = 0; i < json_array_size(nodes); i++) {
		const char *host, *address;
		int is_done;
		if (!json_unpack(json_array_get(nodes, i), "{s:s, s:s, s:b}", "host", &host, "address", &address,
		                 "done", &is_done) &&
		    !is_done)
			print_error("not confirmed by %s %s", host, address);
	}
	return EXIT_FAILED;
}
