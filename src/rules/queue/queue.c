#include "rules/queue/queue.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "core/table/key_map.h"
#include "rules/queue/slots.h"
#include "util/heap.h"

#define SWEPT_PER_CALL 2                  /* more than a call can leave behind */
#define STORE_GRAIN_NS 2000               /* two marks of a store's clock may each be a microsecond out */
#define ANY_MULTIPLIER 0x9e3779b97f4a7c15 /* the keys are secret hashes already */

struct queue {
	struct key_map_node keyed;
	struct queue_rate rate;
	int64_t now_ns; /* which never runs backwards, though threads read the clock in any order */

	struct chain_list waiters; /* in order of arrival */
	uint128 wanted;            /* their costs, which `slots` hold */
	struct slot_list slots;
	struct slot_list turns; /* which have been given, and not yet used */

	/* The bucket once more, as it would be if each were charged as it left. */
	struct departure {
		int64_t at_ns; /* for a token bucket, when it would have been empty */
		uint64_t cost; /* 0 before the first */
	} latest, previous;
	bool has_been_late;      /* so the bucket itself is ahead of that */
	struct heap_node expiry; /* while it has no waiters */
};

struct pending_total {
	struct key_map_node keyed;
	uint64_t cost;
};

struct queues {
	pthread_mutex_t mutex;
	struct key_map queues, pendings;
	struct heap expiries;
	atomic_bool has_any;
};

static struct waiter *waiter_of(struct chain *item)
{
	return item ? CONTAINER_OF(item, struct waiter, chain) : NULL;
}

struct queues *ps_queues_new(void)
{
	struct queues *queues = malloc(sizeof(*queues));
	if (queues)
		*queues =
		        (struct queues){ PTHREAD_MUTEX_INITIALIZER,
			                 .queues = { .item_bytes = sizeof(struct queue), .multiplier = ANY_MULTIPLIER },
			                 .pendings = { .item_bytes = sizeof(struct pending_total),
			                               .multiplier = ANY_MULTIPLIER } };
	return queues;
}

static void close_queue(struct queues *queues, struct queue *queue)
{
	ps_heap_remove(&queues->expiries, &queue->expiry);
	ps_slots_clear(&queue->slots);
	ps_slots_clear(&queue->turns);
	ps_key_map_remove(&queues->queues, &queue->keyed);
}

void ps_queues_free(struct queues *queues)
{
	while (queues->expiries.first)
		close_queue(queues, CONTAINER_OF(queues->expiries.first, struct queue, expiry));
	ps_key_map_free(&queues->queues);
	ps_key_map_free(&queues->pendings);
	free(queues);
}

/* ---- Serving ---- */

/* The soonest that a cost may follow the latest departure. */
static int64_t spaced_ns(const struct queue *queue, uint64_t cost)
{
	const struct departure latest = queue->latest;
	return latest.cost ? latest.at_ns + ps_rate_span(&queue->rate, queue->rate.is_leaky ? latest.cost : cost)
	                   : INT64_MIN;
}

/* Waiters come back to a queue near its front, and arrive at its end. */
static void enqueue(struct queue *queue, struct waiter *waiter)
{
	struct chain *next = queue->waiters.first, *previous = queue->waiters.last;
	while (next && waiter_of(next)->arrived_ns <= waiter->arrived_ns) {
		if (waiter_of(previous)->arrived_ns <= waiter->arrived_ns) {
			next = previous->next;
			break;
		}
		next = next->next;
		previous = previous->previous;
	}
	if (next && next == queue->waiters.first)
		waiter_of(next)->due_ns = INT64_MAX; /* only the first has a time */
	chain_insert(&queue->waiters, &waiter->chain, next);
	queue->wanted += waiter->cost;
	waiter->state = WAITER_QUEUED;
	waiter->due_ns = INT64_MAX;
}

static void dequeue(struct queue *queue, struct waiter *waiter, enum waiter_state state)
{
	chain_remove(&queue->waiters, &waiter->chain);
	queue->wanted -= waiter->cost;
	waiter->state = state;
}

/* caller: the waiter that is asking, and so needs no waking. */
static void wake(struct waiter *waiter, int64_t due_ns, const struct waiter *caller)
{
	if (waiter != caller && due_ns < waiter->due_ns)
		waiter->wake(waiter, due_ns);
	waiter->due_ns = due_ns;
}

static void drop_lapsed_turns(struct queue *queue)
{
	for (struct queue_slot *turn; (turn = slot_of(queue->turns.list.first)) &&
	                              ps_slots_turn(&queue->turns, &queue->rate, turn->cost).lapses_ns < queue->now_ns;)
		ps_slots_drop(&queue->turns, turn);
}

/* Give the turns that are due. For each slot that has lapsed, the last waiter must get another. */
static void serve(struct queue *queue, const struct waiter *caller)
{
	drop_lapsed_turns(queue);
	for (;;) {
		for (struct waiter *last;
		     (last = waiter_of(queue->waiters.last)) && queue->wanted > queue->slots.cost;) {
			dequeue(queue, last, WAITER_OUTSIDE);
			wake(last, 0, caller);
		}
		struct waiter *first = waiter_of(queue->waiters.first);
		struct queue_slot *slot = slot_of(queue->slots.list.first);
		if (!slot)
			return;
		const uint64_t cost = first ? first->cost : slot->cost;
		const struct slot_turn turn = ps_slots_turn(&queue->slots, &queue->rate, cost);
		const int64_t due_ns = later(turn.due_ns, spaced_ns(queue, cost));
		if (turn.lapses_ns < later(due_ns, queue->now_ns)) {
			ps_slots_drop(&queue->slots, slot);
			continue;
		}
		if (first)
			wake(first, due_ns, caller);
		if (!first || due_ns > queue->now_ns)
			return;
		ps_slots_insert(&queue->turns, ps_slots_take(&queue->slots, &queue->rate, cost));
		dequeue(queue, first, WAITER_HAS_TURN);
	}
}

/* Whether nobody else's slot lies between the two. */
static bool are_adjacent(const struct queue *queue, const struct queue_slot *slot, const struct queue_slot *next)
{
	return next->mark.ends_ns - slot->mark.ends_ns <= ps_rate_span(&queue->rate, next->cost) + STORE_GRAIN_NS;
}

/* A bucket takes back only its last slot. A store does not say whether it has, so there spare slots are kept for
 * newcomers until nobody waits, and then only those are offered that had no other node's between them. */
static void give_back_spares(struct queue *queue, struct waiter *caller)
{
	bool may_be_last = !caller->is_shared || !queue->waiters.count;
	for (struct queue_slot *last; may_be_last && (last = slot_of(queue->slots.list.last));) {
		if (!last->can_be_refunded || queue->slots.cost - queue->wanted < last->cost ||
		    !caller->give_back(caller, last, queue->now_ns))
			return;
		const struct queue_slot *before = slot_of(last->chain.previous);
		may_be_last = !caller->is_shared || (before && are_adjacent(queue, before, last));
		ps_slots_drop(&queue->slots, last);
	}
}

/* ---- Locking ---- */

static int64_t end_of(const struct queue *queue, const struct slot_list *slots)
{
	const struct queue_slot *last = slot_of(slots->list.last);
	return last ? last->due_ns + ps_rate_span(&queue->rate, last->cost) + QUEUE_JITTER_NS + 1 : 0;
}

/* From then on a queue with no waiters makes no difference. */
static int64_t idle_from(const struct queue *queue)
{
	const bool sets_pace = queue->rate.is_leaky || queue->has_been_late;
	return later(sets_pace ? spaced_ns(queue, queue->rate.burst) : 0,
	             later(end_of(queue, &queue->slots), end_of(queue, &queue->turns)));
}

/* Returns: the waiter's queue, at the present time and the newest rate. NULL if there is none, or none can be made. */
static struct queue *lock_queue(struct queues *queues, const struct waiter *waiter, int64_t now_ns, bool opens)
{
	pthread_mutex_lock(&queues->mutex);
	for (size_t i = 0; i < SWEPT_PER_CALL && heap_next_ns(&queues->expiries) <= now_ns; i++)
		close_queue(queues, CONTAINER_OF(queues->expiries.first, struct queue, expiry));
	struct queue *queue = opens ? ps_key_map_find_or_add(&queues->queues, waiter->key)
	                            : ps_key_map_find(&queues->queues, waiter->key);
	if (!queue)
		return NULL;
	queue->now_ns = later(queue->now_ns, now_ns);
	if (queue->rate.count && waiter->rate.generation > queue->rate.generation)
		ps_slots_change_rate(&queue->slots, &queue->rate, &waiter->rate);
	if (waiter->rate.generation > queue->rate.generation ||
	    (opens && waiter->rate.generation == queue->rate.generation))
		queue->rate = waiter->rate;
	return queue;
}

static void unlock_queue(struct queues *queues, struct queue *queue)
{
	if (queue && queue->waiters.count)
		ps_heap_remove(&queues->expiries, &queue->expiry);
	else if (queue && idle_from(queue) <= queue->now_ns)
		close_queue(queues, queue);
	else if (queue)
		ps_heap_set(&queues->expiries, &queue->expiry, idle_from(queue));
	atomic_store_explicit(&queues->has_any, queues->queues.count, memory_order_relaxed);
	pthread_mutex_unlock(&queues->mutex);
}

/* ---- Waiters ---- */

static bool has_spare_for(const struct queue *queue, const struct waiter *waiter)
{
	return queue->wanted + waiter->cost <= wide_least(queue->slots.cost, waiter->most_queued);
}

enum queue_status ps_queue_peek(struct queues *queues, const struct waiter *waiter, int64_t now_ns)
{
	if (!atomic_load_explicit(&queues->has_any, memory_order_relaxed))
		return QUEUE_IDLE;
	struct queue *queue = lock_queue(queues, waiter, now_ns, false);
	enum queue_status status = QUEUE_IDLE;
	if (queue) {
		serve(queue, NULL);
		if (queue->waiters.count || idle_from(queue) > queue->now_ns)
			status = has_spare_for(queue, waiter) ? QUEUE_HAS_SPARE : QUEUE_BUSY;
	}
	unlock_queue(queues, queue);
	return status;
}

int64_t ps_queue_join(struct queues *queues, struct waiter *waiter, const struct queue_slot *slot, int64_t now_ns)
{
	struct queue_slot *own = slot ? malloc(sizeof(*own)) : NULL;
	struct queue *queue = lock_queue(queues, waiter, now_ns, own);
	int64_t turn_ns = -1;
	if (queue && (slot ? own != NULL : has_spare_for(queue, waiter))) {
		if (own) {
			*own = *slot;
			ps_slots_insert(&queue->slots, own);
		}
		const int64_t last_ns = slot_of(queue->slots.list.last)->due_ns;
		enqueue(queue, waiter);
		serve(queue, waiter);
		turn_ns = waiter->due_ns == INT64_MAX ? last_ns : later(waiter->due_ns, 0);
	} else {
		free(own);
	}
	unlock_queue(queues, queue);
	return turn_ns;
}

enum waiter_state ps_queue_poll(struct queues *queues, struct waiter *waiter, int64_t now_ns, int64_t *due_ns)
{
	struct queue *queue = lock_queue(queues, waiter, now_ns, false);
	if (queue)
		serve(queue, waiter);
	const enum waiter_state state = waiter->state;
	*due_ns = waiter->due_ns;
	unlock_queue(queues, queue);
	return state;
}

bool ps_queue_turn_lasts(const struct waiter *waiter, int64_t until_ns)
{
	return until_ns <= waiter->due_ns + ps_rate_span(&waiter->rate, waiter->cost) + QUEUE_JITTER_NS;
}

/* A turn becomes a slot again. */
static void take_back_turn(struct queue *queue, uint64_t cost)
{
	ps_slots_insert(&queue->slots, ps_slots_take(&queue->turns, &queue->rate, cost));
}

static void depart(struct queue *queue, struct waiter *waiter, struct queue_slot *slot)
{
	struct queue_slot *turn = ps_slots_take(&queue->turns, &queue->rate, waiter->cost);
	*slot = *turn;
	free(turn);
	const struct queue_rate *rate = &queue->rate;
	const int64_t left_ns = later(earlier(slot->due_ns, queue->now_ns), queue->now_ns - QUEUE_JITTER_NS);
	const int64_t saved_ns = ps_rate_span(rate, excess(rate->burst, waiter->cost));
	queue->has_been_late |= left_ns > slot->due_ns;
	queue->previous = queue->latest;
	queue->latest = (struct departure){ later(left_ns - saved_ns, spaced_ns(queue, waiter->cost)), waiter->cost };
	waiter->gone_ns = queue->latest.at_ns;
	waiter->state = WAITER_HAS_GONE;
	give_back_spares(queue, waiter);
}

enum waiter_state ps_queue_go(struct queues *queues, struct waiter *waiter, int64_t now_ns, struct queue_slot *slot)
{
	struct queue *queue = lock_queue(queues, waiter, now_ns, false);
	waiter->state = WAITER_OUTSIDE;
	if (queue)
		drop_lapsed_turns(queue);
	if (queue && queue->turns.cost >= waiter->cost) {
		if (spaced_ns(queue, waiter->cost) <= queue->now_ns) {
			depart(queue, waiter, slot);
		} else {
			take_back_turn(queue, waiter->cost);
			enqueue(queue, waiter);
		}
		serve(queue, waiter);
	}
	const enum waiter_state state = waiter->state;
	unlock_queue(queues, queue);
	return state == WAITER_HAS_TURN ? WAITER_QUEUED : state;
}

void ps_queue_come_back(struct queues *queues, struct waiter *waiter, const struct queue_slot *slot, int64_t now_ns)
{
	struct queue_slot *turn = malloc(sizeof(*turn));
	struct queue *queue = lock_queue(queues, waiter, now_ns, turn);
	waiter->state = WAITER_HAS_TURN;
	if (queue && turn) {
		*turn = *slot;
		ps_slots_insert(&queue->turns, turn);
		/* If another has left since, the spacing stays as it is, which errs towards waiting. */
		if (queue->latest.at_ns == waiter->gone_ns)
			queue->latest = queue->previous;
	} else {
		free(turn);
	}
	unlock_queue(queues, queue);
}

void ps_queue_leave(struct queues *queues, struct waiter *waiter, bool passes_turn, int64_t now_ns)
{
	struct queue *queue = lock_queue(queues, waiter, now_ns, false);
	if (queue) {
		drop_lapsed_turns(queue);
		if (waiter->state == WAITER_QUEUED)
			dequeue(queue, waiter, WAITER_OUTSIDE);
		else if (waiter->state == WAITER_HAS_TURN && queue->turns.cost >= waiter->cost &&
		         (passes_turn || !queue->waiters.count))
			take_back_turn(queue, waiter->cost);
		give_back_spares(queue, waiter);
		serve(queue, NULL);
	}
	waiter->state = WAITER_OUTSIDE;
	unlock_queue(queues, queue);
}

enum waiter_state ps_queue_transfer(struct queues *queues, struct waiter *from, struct waiter *to, int64_t now_ns)
{
	struct queue *queue = lock_queue(queues, to, now_ns, false);
	to->state = from->state;
	to->due_ns = from->due_ns;
	if (from->state == WAITER_QUEUED) {
		chain_insert(&queue->waiters, &to->chain, &from->chain);
		chain_remove(&queue->waiters, &from->chain);
		serve(queue, to);
	}
	from->state = WAITER_OUTSIDE;
	const enum waiter_state state = to->state;
	unlock_queue(queues, queue);
	return state;
}

/* ---- What waiters will cost elsewhere ---- */

bool ps_queues_add_pending(struct queues *queues, struct key key, uint64_t cost, uint64_t most)
{
	pthread_mutex_lock(&queues->mutex);
	struct pending_total *pending = cost <= most ? ps_key_map_find_or_add(&queues->pendings, key) : NULL;
	const bool fits = pending && pending->cost <= most - cost;
	if (fits)
		pending->cost += cost;
	pthread_mutex_unlock(&queues->mutex);
	return fits;
}

void ps_queues_remove_pending(struct queues *queues, struct key key, uint64_t cost)
{
	pthread_mutex_lock(&queues->mutex);
	struct pending_total *pending = ps_key_map_find(&queues->pendings, key);
	if (!(pending->cost -= cost))
		ps_key_map_remove(&queues->pendings, &pending->keyed);
	pthread_mutex_unlock(&queues->mutex);
}
