#include "redis/store/loop_thread.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "redis/store/process.h"

static int listen_to_loop(struct penstock_redis *node, int operation, uint32_t events)
{
	struct epoll_event event = { .events = events };
	return epoll_ctl(node->thread.sleeper, operation, uv_backend_fd(&node->loop), &event) ? -errno : 0;
}

/* The loop has a ticker, so there is always a time. */
static uint64_t next_work_ms(const struct penstock_redis *node)
{
	return uv_now(&node->loop) + (uint64_t)uv_backend_timeout(&node->loop);
}

static void *keep_running(void *argument)
{
	struct penstock_redis *node = argument;
	pthread_mutex_lock(&node->loop_lock);
	while (!node->stopping) {
		uv_run(&node->loop, UV_RUN_NOWAIT);
		const int timeout_ms = uv_backend_timeout(&node->loop);
		node->thread.wakes_ms = next_work_ms(node);
		pthread_mutex_unlock(&node->loop_lock);
		if (timeout_ms)
			epoll_wait(node->thread.sleeper, &(struct epoll_event){ 0 }, 1, timeout_ms);
		pthread_mutex_lock(&node->loop_lock);
	}
	pthread_mutex_unlock(&node->loop_lock);
	return NULL;
}

/* The program's signals are for its own threads. */
static int create_thread(struct penstock_redis *node)
{
	sigset_t all, before;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	const int error = pthread_create(&node->thread.id, NULL, keep_running, node);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return -error;
}

int ps_thread_start(struct penstock_redis *node)
{
	if ((node->thread.sleeper = epoll_create1(EPOLL_CLOEXEC)) < 0)
		return -errno;
	int error = listen_to_loop(node, EPOLL_CTL_ADD, EPOLLIN);
	if (error || (error = create_thread(node)))
		close(node->thread.sleeper);
	return error;
}

void ps_thread_stop(struct penstock_redis *node)
{
	pthread_mutex_lock(&node->loop_lock);
	node->stopping = true;
	uv_async_send(&node->waker);
	pthread_mutex_unlock(&node->loop_lock);
	pthread_join(node->thread.id, NULL);
	close(node->thread.sleeper);
}

void ps_thread_relieve(struct penstock_redis *node)
{
	node->thread.has_stand_in = true;
	listen_to_loop(node, EPOLL_CTL_MOD, 0);
}

void ps_thread_await_work(struct penstock_redis *node, int other)
{
	struct pollfd events[] = { { uv_backend_fd(&node->loop), POLLIN, 0 }, { other, POLLIN, 0 } };
	const int timeout_ms = uv_backend_timeout(&node->loop);
	if (!timeout_ms)
		return;
	pthread_mutex_unlock(&node->loop_lock);
	poll(events, 2, timeout_ms);
	pthread_mutex_lock(&node->loop_lock);
}

void ps_thread_resume(struct penstock_redis *node)
{
	node->thread.has_stand_in = false;
	listen_to_loop(node, EPOLL_CTL_MOD, EPOLLIN);
	if (next_work_ms(node) < node->thread.wakes_ms)
		uv_async_send(&node->waker);
}
