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

int admin_call(const struct admin_client *client, const char *method, const char *path, const json_t *body,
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
