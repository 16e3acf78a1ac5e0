#include "server/frontend/jwt/jwks.h"

#include <curl/curl.h>
#include <errno.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>
#include <uv.h>

#include "net/address.h"
#include "util/arithmetic.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/thread.h"

#define DOCUMENT_MAX (1 << 20)
#define TIMEOUT_MS 5000L
#define GAP_NS (2 * PENSTOCK_SECOND) /* the least pause before a fetch that a token or a failure causes */

struct jwks {
	const char *url;
	char ca[PATH_MAX];
	bool plain_http;
	int64_t refresh_ns;

	bool started;
	pthread_t thread;
	struct buffer document; /* that the keys came from; only the thread uses it */
	atomic_bool stopping;
	atomic_uint_least64_t version, fetches;

	pthread_mutex_t mutex; /* guards what follows */
	pthread_cond_t wake;
	bool asked, fetching, failing;
	struct jwt_keys keys;
};

static bool is_loopback(CURLU *url)
{
	char *host = NULL;
	struct endpoint endpoint;
	union address address;
	const bool loopback = !curl_url_get(url, CURLUPART_HOST, &host, 0) &&
	                      !ps_endpoint_parse(&endpoint, host, strlen(host), 1) &&
	                      (!strcmp(host, "localhost") ||
	                       (ps_address_from_ip(&address, endpoint.host, 0) && ps_address_is_loopback(&address)));
	curl_free(host);
	return loopback;
}

static bool read_url(struct jwks *jwks, const struct yaml_node *node, bool allow_http, struct penstock_error *error)
{
	if (!ps_yaml_text(node, &jwks->url, error))
		return false;
	jwks->plain_http = text_starts_any_case(penstock_text(jwks->url), TEXT("http://"));
	CURLU *url = curl_url();
	const bool valid = (jwks->plain_http || text_starts_any_case(penstock_text(jwks->url), TEXT("https://"))) &&
	                   url && !curl_url_set(url, CURLUPART_URL, jwks->url, 0);
	const bool safe = valid && (!jwks->plain_http || allow_http || is_loopback(url));
	curl_url_cleanup(url);
	if (!valid)
		return ps_yaml_fail(node, error,
		                    "this is not an address such as https://id.example/.well-known/jwks.json");
	return safe || ps_yaml_fail(node, error,
	                            "over http:// anyone on the path could supply keys: use https://, "
	                            "or on a network that you trust, jwks: {url: ..., allow_http: true}");
}

bool jwks_read(const struct yaml_node *node, struct jwks **result, struct penstock_error *error)
{
	if (!node)
		return true;
	struct jwks *jwks = *result = calloc(1, sizeof(*jwks));
	if (!jwks)
		return ps_out_of_memory(error);
	*jwks = (struct jwks){ .mutex = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER };
	const struct yaml_node *ca = ps_yaml_get(node, "ca"), *refresh = ps_yaml_get(node, "refresh");
	const bool is_map = node->kind == YAML_MAP;
	bool allow_http = false;
	jwks->refresh_ns = 300 * PENSTOCK_SECOND;
	if (is_map && (!ps_yaml_names(node, NAMES("url", "ca", "refresh", "allow_http"), error) ||
	               !ps_yaml_require(node, "url", error) || !ps_yaml_path(ca, jwks->ca, sizeof(jwks->ca), error) ||
	               !ps_yaml_duration(refresh, &jwks->refresh_ns, error) ||
	               !ps_yaml_bool(ps_yaml_get(node, "allow_http"), &allow_http, error)))
		return false;
	if (ca && access(jwks->ca, R_OK))
		return ps_yaml_fail(ca, error, "cannot read %s: %s", jwks->ca, uv_strerror(-errno));
	if (jwks->refresh_ns < PENSTOCK_SECOND)
		return ps_yaml_fail(refresh, error, "refresh must be at least 1s");
	return read_url(jwks, is_map ? ps_yaml_get(node, "url") : node, allow_http, error);
}

static size_t on_data(char *bytes, size_t size, size_t count, void *context)
{
	struct buffer *document = context;
	buffer_append_bytes(document, bytes, size * count);
	return document->failed || document->length > DOCUMENT_MAX ? 0 : size * count;
}

static int on_progress(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_send, curl_off_t sent)
{
	(void)to_get, (void)got, (void)to_send, (void)sent;
	struct jwks *jwks = context;
	return atomic_load(&jwks->stopping);
}

/* Returns: NULL, or why it failed, which may lie in `detail`. */
static const char *download(struct jwks *jwks, struct buffer *document, char detail[CURL_ERROR_SIZE])
{
	CURL *curl = curl_easy_init();
	if (!curl)
		return "out of memory";
	curl_easy_setopt(curl, CURLOPT_URL, jwks->url);
	curl_easy_setopt(curl, CURLOPT_USERAGENT, "penstock");
	curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, TIMEOUT_MS);
	curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, document);
	curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
	curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
	curl_easy_setopt(curl, CURLOPT_XFERINFODATA, jwks);
	if (jwks->plain_http) /* a proxy from the environment could swap the keys */
		curl_easy_setopt(curl, CURLOPT_PROXY, "");
	if (*jwks->ca) {
		curl_easy_setopt(curl, CURLOPT_CAINFO, jwks->ca);
		curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
	}
	const CURLcode code = curl_easy_perform(curl);
	long status = 0;
	curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
	curl_easy_cleanup(curl);
	if (code)
		return document->length > DOCUMENT_MAX ? "it is larger than 1 MiB"
		       : *detail                       ? detail
		                                       : curl_easy_strerror(code);
	snprintf(detail, CURL_ERROR_SIZE, "it answers with status %ld", status);
	return status == 200 ? NULL : detail;
}

/* A key set replaces the last one even if none of its keys is of use, since that is how an issuer withdraws them.
 * Returns: NULL, or why the document is no key set. */
static const char *publish(struct jwks *jwks, struct buffer *document)
{
	if (document->length && text_equal(buffer_text(document), buffer_text(&jwks->document)))
		return NULL;
	struct jwt_keys keys = { 0 };
	bool is_key_set;
	const char *problem = jwt_keys_add_json(&keys, buffer_text(document), &is_key_set);
	if (!is_key_set)
		return problem;
	if (problem)
		LOG_WARNING("the answer of jwt.jwks %s, so %zu of its keys are in use", problem, keys.count);
	pthread_mutex_lock(&jwks->mutex);
	jwt_keys_clear(&jwks->keys);
	jwks->keys = keys;
	atomic_fetch_add(&jwks->version, 1);
	pthread_mutex_unlock(&jwks->mutex);
	ps_buffer_free(&jwks->document);
	jwks->document = *document;
	*document = (struct buffer){ 0 };
	return NULL;
}

static bool fetch(struct jwks *jwks)
{
	char detail[CURL_ERROR_SIZE] = "";
	struct buffer document = { 0 };
	const char *failure = download(jwks, &document, detail);
	const char *problem = failure ? failure : publish(jwks, &document);
	ps_buffer_free(&document);
	if (problem && !jwks->failing && !atomic_load(&jwks->stopping))
		LOG_WARNING("cannot get keys from jwt.jwks: %s%s. %s", failure ? "" : "its answer ", problem,
		            jwks_version(jwks) ? "The last ones stay in use" : "Tokens that need them get 503");
	if (!problem && jwks->failing)
		LOG_INFO("got keys from jwt.jwks again");
	return !problem;
}

/* Call it with the mutex held. */
static void wait_for_next_fetch(struct jwks *jwks)
{
	const int64_t since_ns = system_monotonic_ns();
	while (!atomic_load(&jwks->stopping)) {
		const int64_t pause_ns =
		        jwks->asked || jwks->failing ? earlier(GAP_NS, jwks->refresh_ns) : jwks->refresh_ns;
		const int64_t left_ns = pause_ns - (system_monotonic_ns() - since_ns);
		if (left_ns <= 0)
			return;
		wait_on(&jwks->wake, &jwks->mutex, wait_deadline(left_ns));
	}
}

static void *run(void *argument)
{
	struct jwks *jwks = argument;
	pthread_mutex_lock(&jwks->mutex);
	while (!atomic_load(&jwks->stopping)) {
		jwks->fetching = true;
		jwks->asked = false;
		pthread_mutex_unlock(&jwks->mutex);
		const bool fetched = fetch(jwks);
		pthread_mutex_lock(&jwks->mutex);
		jwks->fetching = false;
		jwks->failing = !fetched;
		atomic_fetch_add(&jwks->fetches, 1);
		wait_for_next_fetch(jwks);
	}
	pthread_mutex_unlock(&jwks->mutex);
	return NULL;
}

int jwks_start(struct jwks *jwks, struct jwks *old)
{
	if (old && !strcmp(old->url, jwks->url))
		jwks->version = jwks_copy_keys(old, &jwks->keys);
	if (curl_global_init(CURL_GLOBAL_DEFAULT))
		return UV_ENOMEM;
	const int error = ps_thread_create(&jwks->thread, run, jwks);
	jwks->started = !error;
	if (error)
		curl_global_cleanup();
	return error;
}

void jwks_free(struct jwks *jwks)
{
	if (!jwks)
		return;
	if (jwks->started) {
		pthread_mutex_lock(&jwks->mutex);
		atomic_store(&jwks->stopping, true);
		pthread_cond_signal(&jwks->wake);
		pthread_mutex_unlock(&jwks->mutex);
		pthread_join(jwks->thread, NULL);
		curl_global_cleanup();
	}
	jwt_keys_clear(&jwks->keys);
	ps_buffer_free(&jwks->document);
	free(jwks);
}

uint64_t jwks_version(const struct jwks *jwks)
{
	return atomic_load(&jwks->version);
}

uint64_t jwks_copy_keys(struct jwks *jwks, struct jwt_keys *keys)
{
	jwt_keys_clear(keys);
	pthread_mutex_lock(&jwks->mutex);
	for (const struct jwt_key *key = jwks->keys.items; key < jwks->keys.items + jwks->keys.count; key++)
		if (EVP_PKEY_up_ref(key->public_key) && !jwt_keys_add_public(keys, key->public_key, key->id, NULL))
			keys->items[keys->count - 1].algorithms = key->algorithms;
	const uint64_t version = jwks_version(jwks);
	pthread_mutex_unlock(&jwks->mutex);
	return version;
}

uint64_t jwks_fetches(const struct jwks *jwks)
{
	return atomic_load(&jwks->fetches);
}

uint64_t jwks_request_fetch(struct jwks *jwks)
{
	pthread_mutex_lock(&jwks->mutex);
	/* A fetch that is under way may have missed a key that was published a moment ago. */
	const uint64_t awaited = jwks->failing ? 0 : jwks_fetches(jwks) + 1 + jwks->fetching;
	if (!jwks->asked)
		pthread_cond_signal(&jwks->wake);
	jwks->asked = true;
	pthread_mutex_unlock(&jwks->mutex);
	return awaited;
}
