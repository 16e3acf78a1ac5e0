/* The part of libuv that the Redis library uses, on the world's clock. A loop only counts its open handles. */
#include <sys/eventfd.h>
#include <uv.h>

#include "simulation/world/world.h"

/* What a handle needs beyond its public fields. */
struct extra {
	struct event event;
	void (*callback)(void);
	uint64_t repeat_ms;
	bool is_closing;
};

static struct extra *extra_of(const void *handle)
{
	return ((const uv_handle_t *)handle)->u.reserved[0];
}

static int open_handle(uv_loop_t *loop, void *opened)
{
	uv_handle_t *handle = opened;
	handle->loop = loop;
	handle->u.reserved[0] = world_memory(sizeof(struct extra));
	loop->active_handles++;
	return 0;
}

static int start(void *handle, void (*callback)(void), int64_t at_ns, void (*fire)(void *handle))
{
	struct extra *extra = extra_of(handle);
	if (extra->is_closing)
		return UV_EINVAL;
	extra->callback = callback;
	event_set(&extra->event, at_ns, fire, handle);
	return 0;
}

uint64_t uv_hrtime(void)
{
	return (uint64_t)(world.now_ns - world.host->booted_ns);
}

uint64_t uv_now(const uv_loop_t *loop)
{
	(void)loop;
	return uv_hrtime() / MS;
}

void uv_update_time(uv_loop_t *loop)
{
	(void)loop;
}

int uv_loop_init(uv_loop_t *loop)
{
	loop->active_handles = 0;
	return 0;
}

/* For a node's thread, which never runs. */
int uv_backend_fd(const uv_loop_t *loop)
{
	static int never_ready;
	(void)loop;
	return never_ready ? never_ready : (never_ready = eventfd(0, EFD_CLOEXEC));
}

int uv_loop_close(uv_loop_t *loop)
{
	return loop->active_handles ? UV_EBUSY : 0;
}

/* While one node blocks, the rest of the world goes on. */
int uv_run(uv_loop_t *loop, uv_run_mode mode)
{
	if (mode == UV_RUN_ONCE)
		world_step();
	while (mode == UV_RUN_DEFAULT && loop->active_handles)
		world_step();
	return loop->active_handles != 0;
}

int uv_timer_init(uv_loop_t *loop, uv_timer_t *timer)
{
	return open_handle(loop, timer);
}

static void fire_timer(void *timer)
{
	const struct extra *extra = extra_of(timer);
	if (extra->repeat_ms)
		uv_timer_start(timer, (uv_timer_cb)extra->callback, extra->repeat_ms, extra->repeat_ms);
	((uv_timer_cb)extra->callback)(timer);
}

int uv_timer_start(uv_timer_t *handle, uv_timer_cb cb, uint64_t timeout, uint64_t repeat)
{
	extra_of(handle)->repeat_ms = repeat;
	return start(handle, (void (*)(void))cb, world.host->booted_ns + (int64_t)(uv_now(handle->loop) + timeout) * MS,
	             fire_timer);
}

int uv_timer_stop(uv_timer_t *handle)
{
	event_clear(&extra_of(handle)->event);
	return 0;
}

int uv_idle_init(uv_loop_t *loop, uv_idle_t *idle)
{
	return open_handle(loop, idle);
}

static void fire_idle(void *idle)
{
	const uv_idle_cb callback = (uv_idle_cb)extra_of(idle)->callback;
	uv_idle_start(idle, callback);
	callback(idle);
}

int uv_idle_start(uv_idle_t *idle, uv_idle_cb cb)
{
	return extra_of(idle)->event.is_set ? 0 : start(idle, (void (*)(void))cb, world.now_ns, fire_idle);
}

int uv_idle_stop(uv_idle_t *idle)
{
	event_clear(&extra_of(idle)->event);
	return 0;
}

int uv_async_init(uv_loop_t *loop, uv_async_t *async, uv_async_cb async_cb)
{
	async->async_cb = async_cb;
	return open_handle(loop, async);
}

static void fire_async(void *handle)
{
	uv_async_t *async = handle;
	async->async_cb(async);
}

int uv_async_send(uv_async_t *async)
{
	return !async->async_cb || extra_of(async)->event.is_set ? 0 : start(async, NULL, world.now_ns, fire_async);
}

int uv_is_active(const uv_handle_t *handle)
{
	return extra_of(handle)->event.is_set && !extra_of(handle)->is_closing;
}

int uv_is_closing(const uv_handle_t *handle)
{
	return extra_of(handle)->is_closing;
}

static void fire_close(void *closed)
{
	uv_handle_t *handle = closed;
	handle->loop->active_handles--;
	if (extra_of(handle)->callback)
		((uv_close_cb)extra_of(handle)->callback)(handle);
}

void uv_close(uv_handle_t *handle, uv_close_cb close_cb)
{
	start(handle, (void (*)(void))close_cb, world.now_ns, fire_close);
	extra_of(handle)->is_closing = true;
}
