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

static void park(struct crew *crew)
{
	pthread_mutex_lock(&crew->lock);
	crew->parked++;
	if (crew->must_park && crew->parked == crew->running)
		pthread_cond_broadcast(&crew->changed);
	while (crew->must_park)
		pthread_cond_wait(&crew->changed, &crew->lock);
	crew->parked--;
	pthread_mutex_unlock(&crew->lock);
}

bool crew_park(struct crew *crew)
{
	const struct timespec deadline = wait_deadline(PARKING_S * PENSTOCK_SECOND);
	pthread_mutex_lock(&crew->lock);
	crew->must_park = true;
	for (size_t i = 0; i < crew->count; i++)
		uv_async_send(&crew->workers[i].bell);
	for (int late = 0; !late && crew->parked < crew->running;)
		late = pthread_cond_clockwait(&crew->changed, &crew->lock, CLOCK_MONOTONIC, &deadline);
	const bool all_came = crew->parked == crew->running;
	pthread_mutex_unlock(&crew->lock);
	return all_came;
}

void crew_release(struct crew *crew)
{
	pthread_mutex_lock(&crew->lock);
	crew->must_park = false;
	pthread_cond_broadcast(&crew->changed);
	pthread_mutex_unlock(&crew->lock);
}

static void on_order(uv_async_t *bell)
{
	struct worker *worker = CONTAINER_OF(bell, struct worker, bell);
	park(worker->crew);
	const enum worker_order order = worker->order;
	if (order == ORDER_STOP)
		uv_stop(&worker->loop.uv);
	else if (order == ORDER_DRAIN && !worker->is_draining)
		drain(worker);
}

static int open_loop(struct worker *worker)
{
	int error = loop_init(&worker->loop);
	if (error)
		return error;
	worker->has_loop = true;
	worker->roster = (struct roster){ .loop = &worker->loop, .alarms = &worker->alarms };
	roster_init(&worker->roster);
	error = uv_async_init(&worker->loop.uv, &worker->bell, on_order);
	if (error)
		return error;
	worker->has_bell = true;
	error = alarm_clock_init(&worker->alarms, &worker->loop);
	worker->has_alarms = !error;
	return error;
}

static int open_service(struct worker *worker, const struct service_settings *settings)
{
	worker->roster.has_api = settings->doors[DOOR_API].name;
	worker->service.desk = (struct desk){ .office = &worker->crew->office,
		                              .loop = &worker->loop,
		                              .alarms = &worker->alarms,
		                              .store = worker->roster.store };
	return service_open(&worker->service, settings);
}

int worker_open(struct worker *worker, struct crew *crew, const struct server_settings *settings)
{
	worker->crew = crew;
	int error = open_loop(worker);
	if (!error && crew->redis)
		error = penstock_redis_store_on_loop(crew->redis, &worker->loop.uv, &worker->roster.store);
	if (!error && settings->service.has_doors)
		error = open_service(worker, &settings->service);
	if (error || !settings->has_gateway)
		return error;
	worker->has_front = true;
	worker->roster.front = &worker->front;
	http_server_init(&worker->front, &worker->loop, &settings->gateway.listen, &gateway_handler, NULL);
	return 0;
}

void worker_switch(struct worker *worker, bool goes_ahead)
{
	roster_switch(&worker->roster, goes_ahead);
	struct shift *shift = worker->roster.current;
	if (goes_ahead && worker->service.is_open)
		service_switch(&worker->service, &shift->tenure);
	if (goes_ahead && worker->has_front)
		http_server_switch(&worker->front, &shift->edition->settings.gateway.listen, &shift->gateway,
		                   &shift->users);
}

static void *run(void *argument)
{
	struct worker *worker = argument;
	uv_run(&worker->loop.uv, UV_RUN_DEFAULT);
	if (atomic_fetch_sub(&worker->crew->running, 1) == 1)
		uv_async_send(&worker->crew->all_stopped);
	return NULL;
}

int worker_listen(struct worker *worker, enum door_kind listener, int socket)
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
	uv_async_send(&worker->bell);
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
	roster_close(&worker->roster);
	penstock_redis_store_free(worker->roster.store);
	if (worker->has_alarms)
		alarm_clock_close(&worker->alarms);
	if (worker->has_bell)
		uv_close((uv_handle_t *)&worker->bell, NULL);
	loop_close(&worker->loop);
	roster_free(&worker->roster);
}
