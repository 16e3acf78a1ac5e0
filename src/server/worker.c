#include "server/worker.h"

#define PAUSE_TIMEOUT_NS (5 * PENSTOCK_SECOND)

/* ---- Generations ---- */

struct worker_generation {
	struct generation base;
	bool has_gateway;
	struct gateway gateway;
	struct service_context service;
};

static struct worker_generation *worker_generation_of(struct generation *generation)
{
	return CONTAINER_OF(generation, struct worker_generation, base);
}

static bool open_generation(struct generation_list *list, struct generation *generation)
{
	struct worker *worker = CONTAINER_OF(list, struct worker, generations);
	struct worker_generation *own = worker_generation_of(generation);
	const struct server_config *config = server_config_of(generation->config);
	const struct server_settings *settings = &config->settings;
	struct jwt *jwt = settings->listeners[ENDPOINT_API] ? settings->jwt : NULL;
	own->service =
	        (struct service_context){ &settings->service, generation->caller,
		                          &generation->users, &settings->pages,
		                          settings->cors,     jwt ? jwt_verifier_new(jwt, &worker->loop.uv) : NULL };
	if (jwt && !own->service.verifier)
		return false;
	own->has_gateway = worker->has_gateway;
	return !own->has_gateway || gateway_open(&own->gateway, &config->gateway, &worker->gateway_server,
	                                         &worker->service.worker, generation->caller);
}

static void hand_over_streams(struct generation *generation)
{
	if (worker_generation_of(generation)->has_gateway)
		gateway_hand_over_streams(&worker_generation_of(generation)->gateway);
}

static void close_generation(struct generation *generation)
{
	struct worker_generation *own = worker_generation_of(generation);
	if (own->has_gateway)
		gateway_close(&own->gateway);
	jwt_verifier_close(own->service.verifier);
}

static void free_generation(struct generation *generation)
{
	gateway_free(&worker_generation_of(generation)->gateway);
}

static const struct generation_hooks generation_hooks = { sizeof(struct worker_generation), open_generation,
	                                                  hand_over_streams, close_generation, free_generation };

static void switch_listeners(struct worker *worker)
{
	struct generation *current = worker->generations.current;
	if (worker->service.is_open)
		service_switch(&worker->service, &worker_generation_of(current)->service);
	if (worker->has_gateway)
		http_server_switch(&worker->gateway_server, &server_config_of(current->config)->settings.gateway.listen,
		                   &worker_generation_of(current)->gateway, &current->users);
}

/* ---- On a worker's thread ---- */

static void count_drained(struct worker *worker)
{
	assert(worker->undrained);
	if (!--worker->undrained)
		uv_stop(&worker->loop.uv);
}

static void on_gateway_drained(struct net_server *server)
{
	count_drained(CONTAINER_OF(server, struct worker, gateway_server.net));
}

static void on_service_drained(struct service *service)
{
	count_drained(CONTAINER_OF(service, struct worker, service));
}

static void drain(struct worker *worker)
{
	worker->is_draining = true;
	worker->undrained = (size_t)worker->has_gateway + worker->service.is_open;
	if (worker->has_gateway)
		ps_net_server_drain(&worker->gateway_server.net, on_gateway_drained);
	if (worker->service.is_open)
		service_drain(&worker->service, on_service_drained);
}

static void pause_if_asked(struct worker_pool *pool)
{
	pthread_mutex_lock(&pool->lock);
	pool->paused++;
	if (pool->must_pause && pool->paused == pool->running)
		pthread_cond_broadcast(&pool->changed);
	while (pool->must_pause)
		pthread_cond_wait(&pool->changed, &pool->lock);
	pool->paused--;
	pthread_mutex_unlock(&pool->lock);
}

static void on_wakeup(uv_async_t *wakeup)
{
	struct worker *worker = CONTAINER_OF(wakeup, struct worker, wakeup);
	pause_if_asked(worker->pool);
	const enum worker_order order = worker->order;
	if (order == ORDER_STOP)
		uv_stop(&worker->loop.uv);
	else if (order == ORDER_DRAIN && !worker->is_draining)
		drain(worker);
}

static void *run(void *argument)
{
	struct worker *worker = argument;
	uv_run(&worker->loop.uv, UV_RUN_DEFAULT);
	if (atomic_fetch_sub(&worker->pool->running, 1) == 1)
		uv_async_send(&worker->pool->all_stopped);
	return NULL;
}

/* ---- On the main thread ---- */

static int open_worker(struct worker *worker, const struct server_settings *settings, struct penstock_redis *redis,
                       struct call_shared *calls)
{
	int error = ps_loop_init(&worker->loop);
	if (error)
		return error;
	worker->has_loop = true;
	worker->generations = (struct generation_list){ .loop = &worker->loop,
		                                        .timers = &worker->timers,
		                                        .hooks = &generation_hooks };
	ps_generations_init(&worker->generations);
	error = uv_async_init(&worker->loop.uv, &worker->wakeup, on_wakeup);
	if (!error)
		error = ps_timer_queue_init(&worker->timers, &worker->loop);
	if (!error && redis)
		error = penstock_redis_store_on_loop(redis, &worker->loop.uv, &worker->generations.store);
	if (!error) {
		worker->service.worker = (struct call_worker){ .shared = calls,
			                                       .loop = &worker->loop,
			                                       .timers = &worker->timers,
			                                       .store = worker->generations.store };
		error = service_open(&worker->service, &settings->service);
	}
	worker->has_gateway = !error && settings->listeners[LISTENER_GATEWAY];
	if (worker->has_gateway)
		http_server_init(&worker->gateway_server, &worker->loop, &settings->gateway.listen, &gateway_handler,
		                 NULL);
	return error;
}

int worker_pool_open(struct worker_pool *pool, size_t count, const struct server_settings *settings,
                     struct penstock_redis *redis, struct call_shared *calls)
{
	pool->workers = calloc(count, sizeof(*pool->workers));
	int error = pool->workers ? 0 : UV_ENOMEM;
	while (!error && pool->count < count) {
		struct worker *worker = &pool->workers[pool->count++];
		worker->pool = pool;
		error = open_worker(worker, settings, redis, calls);
	}
	return error;
}

int worker_pool_start(struct worker_pool *pool)
{
	int error = 0;
	pool->running = pool->count;
	for (struct worker *worker = pool->workers; !error && worker < pool->workers + pool->count; worker++) {
		assert(worker->generations.current);
		error = -pthread_create(&worker->thread, NULL, run, worker);
		worker->has_thread = !error;
	}
	return error;
}

int worker_pool_prepare(struct worker_pool *pool, struct config *config, struct penstock_engine *engine)
{
	const struct timespec deadline = wait_deadline(PAUSE_TIMEOUT_NS);
	pthread_mutex_lock(&pool->lock);
	assert(!pool->must_pause);
	pool->must_pause = true;
	for (size_t i = 0; i < pool->count; i++)
		uv_async_send(&pool->workers[i].wakeup);
	while (pool->paused < pool->running && wait_on(&pool->changed, &pool->lock, deadline))
		;
	pool->is_paused = pool->paused == pool->running;
	pthread_mutex_unlock(&pool->lock);
	int error = pool->is_paused ? 0 : -ETIMEDOUT;
	for (size_t i = 0; !error && i < pool->count; i++)
		error = ps_generations_prepare(&pool->workers[i].generations, config, engine);
	return error;
}

void worker_pool_commit(struct worker_pool *pool, bool commits)
{
	assert(pool->is_paused || !commits);
	for (size_t i = 0; pool->is_paused && i < pool->count; i++) {
		ps_generations_switch(&pool->workers[i].generations, commits);
		if (commits)
			switch_listeners(&pool->workers[i]);
	}
	pthread_mutex_lock(&pool->lock);
	pool->is_paused = pool->must_pause = false;
	pthread_cond_broadcast(&pool->changed);
	pthread_mutex_unlock(&pool->lock);
}

static void give_order(struct worker *worker, enum worker_order order)
{
	worker->order = order;
	uv_async_send(&worker->wakeup);
}

void worker_pool_drain(struct worker_pool *pool)
{
	for (size_t i = 0; i < pool->count; i++)
		give_order(&pool->workers[i], ORDER_DRAIN);
}

static void close_gateway(struct worker *worker)
{
	http_server_close(&worker->gateway_server);
	LIST_FOR_EACH (struct generation, generation, &worker->generations.all, link)
		if (worker_generation_of(generation)->has_gateway)
			gateway_end_detached(&worker_generation_of(generation)->gateway);
}

static void close_worker(struct worker *worker)
{
	if (worker->has_thread) {
		give_order(worker, ORDER_STOP);
		pthread_join(worker->thread, NULL);
	}
	if (worker->has_gateway)
		close_gateway(worker);
	service_close(&worker->service);
	ps_generations_close(&worker->generations);
	penstock_redis_store_free(worker->generations.store);
	ps_timer_queue_close(&worker->timers);
	handle_close(&worker->wakeup);
	ps_loop_close(&worker->loop);
	ps_generations_free(&worker->generations);
}

void worker_pool_close(struct worker_pool *pool)
{
	for (size_t i = 0; i < pool->count; i++)
		if (pool->workers[i].has_loop)
			close_worker(&pool->workers[i]);
	free(pool->workers);
}
