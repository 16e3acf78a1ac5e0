/* getaddrinfo() cannot be interrupted, so each lookup has a thread of its own that nobody waits for. In libuv's pool,
 * two stuck names would starve all others, and hold up the process's exit. */
#include "net/resolver.h"

#include <netdb.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "util/thread.h"

#define REFRESH_MS 5000
#define RETRY_MS 1000

struct lookup_result {
	int error; /* of getaddrinfo() */
	size_t count;
	union address addresses[RESOLVER_MAX_ADDRESSES];
};

struct resolver {
	struct endpoint endpoint;
	bool literal; /* the host is an IP address */
	resolver_callback *callback;
	void *owner;
	uv_timer_t timer; /* runs between lookups */
	uv_async_t answered;
	uint64_t answered_ms;
	struct lookup_result known;
	atomic_int references; /* the two handles, and the thread */
	pthread_mutex_t mutex; /* guards what follows */
	bool stopped;
	struct lookup_result fresh;
};

static void release(struct resolver *resolver)
{
	if (atomic_fetch_sub(&resolver->references, 1) > 1)
		return;
	pthread_mutex_destroy(&resolver->mutex);
	free(resolver);
}

static bool holds(const struct lookup_result *answer, const union address *address)
{
	for (size_t i = 0; i < answer->count; i++)
		if (!memcmp(&answer->addresses[i].any, &address->any, ps_address_size(address)))
			return true;
	return false;
}

/* Name servers rotate their answers, so the order does not count. */
static bool same_addresses(const struct lookup_result *one, const struct lookup_result *other)
{
	for (size_t i = 0; i < one->count; i++)
		if (!holds(other, &one->addresses[i]))
			return false;
	return one->count == other->count;
}

static void ask_system(const struct endpoint *endpoint, struct lookup_result *answer)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
	struct addrinfo *list;
	answer->error = getaddrinfo(endpoint->host, NULL, &hints, &list);
	if (answer->error)
		return;
	for (const struct addrinfo *item = list; item && answer->count < RESOLVER_MAX_ADDRESSES; item = item->ai_next) {
		union address *address = &answer->addresses[answer->count];
		memcpy(address, item->ai_addr, item->ai_addrlen);
		*(item->ai_family == AF_INET ? &address->v4.sin_port : &address->v6.sin6_port) = htons(endpoint->port);
		answer->count += !holds(answer, address);
	}
	freeaddrinfo(list);
}

static void hand_over(struct resolver *resolver, const struct lookup_result *answer)
{
	pthread_mutex_lock(&resolver->mutex);
	resolver->fresh = *answer;
	if (!resolver->stopped)
		uv_async_send(&resolver->answered);
	pthread_mutex_unlock(&resolver->mutex);
}

static void *look_up(void *argument)
{
	struct resolver *resolver = argument;
	struct lookup_result answer = { 0 };
	ask_system(&resolver->endpoint, &answer);
	hand_over(resolver, &answer);
	release(resolver);
	return NULL;
}

static void start_lookup(uv_timer_t *timer)
{
	struct resolver *resolver = timer->data;
	pthread_t thread;
	atomic_fetch_add(&resolver->references, 1);
	if (ps_thread_create(&thread, look_up, resolver)) {
		atomic_fetch_sub(&resolver->references, 1);
		hand_over(resolver, &(struct lookup_result){ .error = EAI_MEMORY });
	} else {
		pthread_detach(thread);
	}
}

static void on_answered(uv_async_t *answered)
{
	struct resolver *resolver = answered->data;
	struct lookup_result *known = &resolver->known;
	pthread_mutex_lock(&resolver->mutex);
	const struct lookup_result fresh = resolver->fresh;
	pthread_mutex_unlock(&resolver->mutex);

	const bool moved = !fresh.error && !same_addresses(&fresh, known);
	const bool changed = moved || !fresh.error != !known->error;
	if (moved)
		*known = fresh;
	known->error = fresh.error;
	resolver->answered_ms = uv_now(answered->loop);
	if (!resolver->literal)
		uv_timer_start(&resolver->timer, start_lookup, fresh.error ? RETRY_MS : REFRESH_MS, 0);
	if (changed)
		resolver->callback(resolver->owner, known->addresses, known->count,
		                   fresh.error ? gai_strerror(fresh.error) : NULL);
}

struct resolver *ps_resolver_start(uv_loop_t *loop, const struct endpoint *endpoint, resolver_callback *callback,
                                   void *owner)
{
	struct resolver *resolver = malloc(sizeof(*resolver));
	if (!resolver)
		return NULL;
	*resolver = (struct resolver){ .endpoint = *endpoint, .callback = callback, .owner = owner, .references = 2 };
	if (uv_async_init(loop, &resolver->answered, on_answered)) {
		free(resolver);
		return NULL;
	}
	pthread_mutex_init(&resolver->mutex, NULL);
	uv_timer_init(loop, &resolver->timer);
	resolver->timer.data = resolver->answered.data = resolver;

	struct lookup_result literal = { .count = 1 };
	resolver->literal = ps_address_from_ip(literal.addresses, endpoint->host, endpoint->port);
	if (resolver->literal)
		hand_over(resolver, &literal);
	else
		start_lookup(&resolver->timer);
	return resolver;
}

void ps_resolver_refresh(struct resolver *resolver)
{
	const uint64_t age_ms = uv_now(resolver->timer.loop) - resolver->answered_ms;
	if (uv_is_active((uv_handle_t *)&resolver->timer))
		uv_timer_start(&resolver->timer, start_lookup, age_ms < RETRY_MS ? RETRY_MS - age_ms : 0, 0);
}

static void on_closed(uv_handle_t *handle)
{
	release(handle->data);
}

void ps_resolver_stop(struct resolver *resolver)
{
	if (!resolver)
		return;
	pthread_mutex_lock(&resolver->mutex);
	resolver->stopped = true;
	pthread_mutex_unlock(&resolver->mutex);
	uv_close((uv_handle_t *)&resolver->timer, on_closed);
	uv_close((uv_handle_t *)&resolver->answered, on_closed);
}
