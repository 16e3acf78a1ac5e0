/* The background thread, which runs the loop of struct penstock_redis. A caller that blocks pauses it and runs the loop
 * itself, since waking one thread to send a call and another to hand back the reply would take as long as Redis
 * does. */
#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "redis/store/store.h"
#include "util/thread.h"

static int listen_to_loop(struct penstock_redis *redis, int operation, uint32_t events)
{
	struct epoll_event event = { .events = events };
	return epoll_ctl(redis->thread.epoll_fd, operation, uv_backend_fd(&redis->loop), &event) ? -errno : 0;
}

/* The loop has a ticker, so there is always a time. */
static uint64_t next_work_ms(const struct penstock_redis *redis)
{
	return uv_now(&redis->loop) + (uint64_t)uv_backend_timeout(&redis->loop);
}

static void *keep_running(void *argument)
{
	struct penstock_redis *redis = argument;
	pthread_mutex_lock(&redis->loop_lock);
	while (!redis->stopping) {
		uv_run(&redis->loop, UV_RUN_NOWAIT);
		const int timeout_ms = uv_backend_timeout(&redis->loop);
		redis->thread.wakes_ms = next_work_ms(redis);
		pthread_mutex_unlock(&redis->loop_lock);
		if (timeout_ms)
			epoll_wait(redis->thread.epoll_fd, &(struct epoll_event){ 0 }, 1, timeout_ms);
		pthread_mutex_lock(&redis->loop_lock);
	}
	pthread_mutex_unlock(&redis->loop_lock);
	return NULL;
}

int ps_loop_thread_start(struct penstock_redis *redis)
{
	if ((redis->thread.epoll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0)
		return -errno;
	int error = listen_to_loop(redis, EPOLL_CTL_ADD, EPOLLIN);
	if (error || (error = ps_thread_create(&redis->thread.id, keep_running, redis)))
		close(redis->thread.epoll_fd);
	return error;
}

void ps_loop_thread_stop(struct penstock_redis *redis)
{
	pthread_mutex_lock(&redis->loop_lock);
	redis->stopping = true;
	uv_async_send(&redis->waker);
	pthread_mutex_unlock(&redis->loop_lock);
	pthread_join(redis->thread.id, NULL);
	close(redis->thread.epoll_fd);
}

void ps_loop_thread_run_until_complete(struct blocking_store *store)
{
	struct penstock_redis *redis = store->redis;
	struct pollfd events[] = { { uv_backend_fd(&redis->loop), POLLIN, 0 }, { store->ready, POLLIN, 0 } };
	redis->thread.is_paused = true;
	listen_to_loop(redis, EPOLL_CTL_MOD, 0);
	while (list_is_empty(&store->complete)) {
		const int timeout_ms = uv_backend_timeout(&redis->loop);
		if (timeout_ms) {
			pthread_mutex_unlock(&redis->loop_lock);
			poll(events, LENGTH_OF(events), timeout_ms);
			pthread_mutex_lock(&redis->loop_lock);
		}
		store->runs_loop = true;
		uv_run(&redis->loop, UV_RUN_NOWAIT);
		store->runs_loop = false;
	}
	redis->thread.is_paused = false;
	listen_to_loop(redis, EPOLL_CTL_MOD, EPOLLIN);
	if (next_work_ms(redis) < redis->thread.wakes_ms)
		uv_async_send(&redis->waker);
}
