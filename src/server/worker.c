#include "server/worker.h"

#include "util/clock.h"

#define PARKING_S 5

static void count_drained(struct worker *worker)
{
	if (!--worker->undrained)
		uv_stop(&worker->loop.uv);
}

static void on_front_drained(struct http_server *front)
{
	count_drained(CONTAINER_OF(front, struct worker, front));
}

static void on_service_drained(struct service *service)
{
	count_drained(CONTAINER_OF(service, struct worker, service));
}

static void drain(struct worker *worker)
{
	worker->is_draining = true;
	worker->undrained = (size_t)worker->has_front + worker->service.is_open;
	if (worker->has_front)
		http_server_drain(&worker->front, on_front_drained);
	if (worker->service.is_open)
		service_drain(&worker->service, on_service_drained);
}

static void park(struct worker_pool *pool)
{
	pthread_mutex_lock(&pool->lock);
	pool->parked++;
	if (pool->must_park && pool->parked == pool->running)
		pthread_cond_broadcast(&pool->changed);
	while (pool->must_park)
		pthread_cond_wait(&pool->changed, &pool->lock);
	pool->parked--;
	pthread_mutex_unlock(&pool->lock);
}

bool worker_pool_park(struct worker_pool *pool)
{
	const struct timespec deadline = wait_deadline(PARKING_S * PENSTOCK_SECOND);
	pthread_mutex_lock(&pool->lock);
	pool->must_park = true;
	for (size_t i = 0; i < pool->count; i++)
		uv_async_send(&pool->workers[i].wakeup);
	for (int late = 0; !late && pool->parked < pool->running;)
		late = pthread_cond_clockwait(&pool->changed, &pool->lock, CLOCK_MONOTONIC, &deadline);
	const bool all_came = pool->parked == pool->running;
	pthread_mutex_unlock(&pool->lock);
	return all_came;
}

void worker_pool_release(struct worker_pool *pool)
{
	pthread_mutex_lock(&pool->lock);
	pool->must_park = false;
	pthread_cond_broadcast(&pool->changed);
	pthread_mutex_unlock(&pool->lock);
}

static void on_order(uv_async_t *wakeup)
{
	struct worker *worker = CONTAINER_OF(wakeup, struct worker, wakeup);
	park(worker->pool);
	const enum worker_order order = worker->order;
	if (order == ORDER_STOP)
		uv_stop(&worker->loop.uv);
	else if (order == ORDER_DRAIN && !worker->is_draining)
		drain(worker);
}

static int open_loop(struct worker *worker)
{
	int error = ps_loop_init(&worker->loop);
	if (error)
		return error;
	worker->has_loop = true;
	worker->generations = (struct generation_list){ .loop = &worker->loop, .timers = &worker->timers };
	generation_list_init(&worker->generations);
	error = uv_async_init(&worker->loop.uv, &worker->wakeup, on_order);
	if (error)
		return error;
	worker->has_wakeup = true;
	error = ps_timer_queue_init(&worker->timers, &worker->loop);
	worker->has_timers = !error;
	return error;
}

static int open_service(struct worker *worker, const struct service_settings *settings)
{
	worker->generations.has_api = settings->endpoints[ENDPOINT_API].name;
	worker->service.worker = (struct call_worker){ .shared = &worker->pool->shared,
		                                       .loop = &worker->loop,
		                                       .timers = &worker->timers,
		                                       .store = worker->generations.store };
	return service_open(&worker->service, settings);
}

int worker_open(struct worker *worker, struct worker_pool *pool, const struct server_settings *settings)
{
	worker->pool = pool;
	int error = open_loop(worker);
	if (!error && pool->redis)
		error = penstock_redis_store_on_loop(pool->redis, &worker->loop.uv, &worker->generations.store);
	if (!error && settings->service.has_endpoints)
		error = open_service(worker, &settings->service);
	if (error || !settings->has_gateway)
		return error;
	worker->has_front = true;
	worker->generations.front = &worker->front;
	http_server_init(&worker->front, &worker->loop, &settings->gateway.listen, &gateway_handler, NULL);
	return 0;
}

void worker_switch(struct worker *worker, bool goes_ahead)
{
	generation_list_switch(&worker->generations, goes_ahead);
	struct generation *generation = worker->generations.current;
	if (goes_ahead && worker->service.is_open)
		service_switch(&worker->service, &generation->service);
	if (goes_ahead && worker->has_front)
		http_server_switch(&worker->front, &generation->config->settings.gateway.listen, &generation->gateway,
		                   &generation->users);
}

static void *run(void *argument)
{
	struct worker *worker = argument;
	uv_run(&worker->loop.uv, UV_RUN_DEFAULT);
	if (atomic_fetch_sub(&worker->pool->running, 1) == 1)
		uv_async_send(&worker->pool->all_stopped);
	return NULL;
}

int worker_listen(struct worker *worker, enum endpoint_kind listener, int socket)
{
	return listener == LISTENER_GATEWAY ? http_server_listen(&worker->front, socket)
	                                    : service_listen(&worker->service, listener, socket);
}

int worker_start(struct worker *worker)
{
	const int error = -pthread_create(&worker->thread, NULL, run, worker);
	worker->has_thread = !error;
	return error;
}

void worker_give_order(struct worker *worker, enum worker_order order)
{
	atomic_store(&worker->order, order);
	uv_async_send(&worker->wakeup);
}

void worker_close(struct worker *worker)
{
	if (!worker->has_loop)
		return;
	if (worker->has_thread) {
		worker_give_order(worker, ORDER_STOP);
		pthread_join(worker->thread, NULL);
	}
	if (worker->has_front)
		http_server_close(&worker->front);
	service_close(&worker->service);
	generation_list_close(&worker->generations);
	penstock_redis_store_free(worker->generations.store);
	if (worker->has_timers)
		ps_timer_queue_close(&worker->timers);
	if (worker->has_wakeup)
		uv_close((uv_handle_t *)&worker->wakeup, NULL);
	ps_loop_close(&worker->loop);
	generation_list_free(&worker->generations);
}
