#include "rules/queue/queue.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "core/table/key_map.h"
#include "rules/queue/slots.h"
#include "util/heap.h"

#define SWEPT_PER_CALL 2                  /* idle queues closed per call; a call leaves at most one behind */
#define STORE_GRAIN_NS 2000               /* two times from a store's clock may each be a microsecond out */
#define ANY_MULTIPLIER 0x9e3779b97f4a7c15 /* the keys are secret hashes already */

struct queue {
	struct key_map_node node;
	struct queue_rate rate;
	int64_t now_ns; /* never runs backwards, though threads read the clock in any order */

	struct link waiters; /* in order of arrival */
	uint128 queued_cost; /* the sum of the waiters' costs; `slots` holds at least this much */
	struct slot_list slots;
	struct slot_list turns; /* slots that were given to a waiter, which has not departed yet */

	/* The last two departures. They keep the bucket's rate by when waiters really leave, which may be later than
	 * their slots. */
	struct departure {
		int64_t at_ns; /* for a token bucket, when it would have been empty */
		uint64_t cost; /* 0 before the first */
	} latest, previous;
	bool has_been_late;      /* a waiter left after its slot, so the bucket alone would admit too soon */
	struct heap_node expiry; /* when to close the queue, while it has no waiters */

	/* After a stall every slot may have expired, and the bucket would admit whoever asked first. So no turn is
	 * given until the waiters that were sent out for new slots are back, or held_until_ns has come. */
	int64_t sent_out_ns, held_until_ns;
	size_t sent_out; /* at sent_out_ns, and not back yet */
};

struct pending_total {
	struct key_map_node node;
	uint64_t cost;
};

struct queues {
	pthread_mutex_t mutex;
	struct key_map queues, pendings;
	struct heap expiries;
	atomic_bool has_any;
};

static struct waiter *waiter_of(struct link *link)
{
	return CONTAINER_OF(link, struct waiter, link);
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
	assert(list_is_empty(&queue->waiters));
	ps_heap_remove(&queues->expiries, &queue->expiry);
	ps_slots_clear(&queue->slots);
	ps_slots_clear(&queue->turns);
	ps_key_map_remove(&queues->queues, &queue->node);
}

void ps_queues_free(struct queues *queues)
{
	while (queues->expiries.first)
		close_queue(queues, CONTAINER_OF(queues->expiries.first, struct queue, expiry));
	assert(!queues->queues.count && !queues->pendings.count);
	ps_key_map_free(&queues->queues);
	ps_key_map_free(&queues->pendings);
	free(queues);
}

/* ---- Serving ---- */

/* The soonest that a cost may follow the latest departure. */
static int64_t next_departure_ns(const struct queue *queue, uint64_t cost)
{
	const struct departure latest = queue->latest;
	return latest.cost ? latest.at_ns + ps_rate_duration(&queue->rate, queue->rate.is_leaky ? latest.cost : cost)
	                   : INT64_MIN;
}

/* Insert by arrival time. The search runs from both ends, because a new waiter belongs near the end and a returning one
 * near the front. */
static void enqueue(struct queue *queue, struct waiter *waiter)
{
	assert(waiter->state != WAITER_QUEUED);
	struct link *const end = &queue->waiters, *next = end->next, *previous = end->previous;
	while (next != end && waiter_of(next)->arrived_ns <= waiter->arrived_ns) {
		if (waiter_of(previous)->arrived_ns <= waiter->arrived_ns) {
			next = previous->next;
			break;
		}
		next = next->next;
		previous = previous->previous;
	}
	if (next != end && next == end->next)
		waiter_of(next)->due_ns = INT64_MAX; /* only the first waiter has a due time */
	list_append(next, &waiter->link);
	queue->queued_cost += waiter->cost;
	waiter->state = WAITER_QUEUED;
	waiter->due_ns = INT64_MAX;
}

static void dequeue(struct queue *queue, struct waiter *waiter, enum waiter_state state)
{
	assert(waiter->state == WAITER_QUEUED && queue->queued_cost >= waiter->cost);
	link_remove(&waiter->link);
	queue->queued_cost -= waiter->cost;
	waiter->state = state;
}

/* current: the waiter on whose behalf this thread is running, which needs no waking. */
static void wake(struct waiter *waiter, int64_t due_ns, const struct waiter *current)
{
	if (waiter != current && due_ns < waiter->due_ns)
		waiter->wake(waiter, due_ns);
	waiter->due_ns = due_ns;
}

static void drop_expired_turns(struct queue *queue)
{
	for (struct queue_slot *turn;
	     (turn = first_slot(&queue->turns)) &&
	     ps_slots_turn(&queue->turns, &queue->rate, turn->cost).expires_ns < queue->now_ns;)
		ps_slots_drop(&queue->turns, turn);
}

static void send_out_last(struct queue *queue, const struct waiter *current)
{
	struct waiter *last = waiter_of(queue->waiters.previous);
	dequeue(queue, last, WAITER_OUTSIDE);
	queue->sent_out = queue->sent_out_ns == queue->now_ns ? queue->sent_out + 1 : 1;
	last->sent_out_ns = queue->sent_out_ns = queue->now_ns;
	if (list_is_empty(&queue->waiters))
		queue->held_until_ns = queue->now_ns + QUEUE_JITTER_NS;
	wake(last, 0, current);
}

static void count_return(struct queue *queue, struct waiter *waiter)
{
	if (queue->sent_out && waiter->sent_out_ns == queue->sent_out_ns && !--queue->sent_out)
		queue->held_until_ns = 0;
	waiter->sent_out_ns = 0;
}

/* Give turns to the waiters whose slots are due. If slots have expired, the last waiters are sent out to reserve new
 * ones. */
static void serve(struct queue *queue, const struct waiter *current)
{
	drop_expired_turns(queue);
	for (;;) {
		while (queue->queued_cost > queue->slots.cost)
			send_out_last(queue, current);
		struct waiter *first = LIST_FIRST(struct waiter, &queue->waiters, link);
		struct queue_slot *slot = first_slot(&queue->slots);
		if (!slot)
			return;
		const uint64_t cost = first ? first->cost : slot->cost;
		const struct slot_turn turn = ps_slots_turn(&queue->slots, &queue->rate, cost);
		const int64_t due_ns = later(later(turn.due_ns, queue->held_until_ns), next_departure_ns(queue, cost));
		if (turn.expires_ns < later(due_ns, queue->now_ns)) {
			ps_slots_drop(&queue->slots, slot);
			continue;
		}
		if (first)
			wake(first, due_ns, current);
		if (!first || due_ns > queue->now_ns)
			return;
		ps_slots_insert(&queue->turns, ps_slots_take(&queue->slots, &queue->rate, cost));
		dequeue(queue, first, WAITER_HAS_TURN);
	}
}

/* Whether no other node's slot lies between the two. */
static bool are_adjacent(const struct queue *queue, const struct queue_slot *slot, const struct queue_slot *next)
{
	return next->mark.ends_ns - slot->mark.ends_ns <= ps_rate_duration(&queue->rate, next->cost) + STORE_GRAIN_NS;
}

/* Refund slots that no waiter needs. A bucket takes back only its last slot, and a store does not report whether it
 * did. So with a store, spare slots are kept for newcomers until nobody waits, and the refunds stop at the first gap
 * that another node's slot fills. */
static void refund_spares(struct queue *queue, struct waiter *current)
{
	bool may_be_last = !current->is_shared || list_is_empty(&queue->waiters);
	for (struct queue_slot *last; may_be_last && (last = last_slot(&queue->slots));) {
		if (!last->can_be_refunded || queue->slots.cost - queue->queued_cost < last->cost ||
		    !current->refund(current, last, queue->now_ns))
			return;
		const struct queue_slot *before = LIST_BEFORE(struct queue_slot, &last->link, &queue->slots.list, link);
		may_be_last = !current->is_shared || (before && are_adjacent(queue, before, last));
		ps_slots_drop(&queue->slots, last);
	}
}

/* ---- Locking ---- */

static int64_t end_of(const struct queue *queue, const struct slot_list *slots)
{
	const struct queue_slot *last = last_slot(slots);
	return last ? last->due_ns + ps_rate_turn_lifetime(&queue->rate, last->cost) + 1 : 0;
}

/* The time from which a queue with no waiters affects no request, and can be closed. */
static int64_t idle_from(const struct queue *queue)
{
	const bool sets_pace = queue->rate.is_leaky || queue->has_been_late;
	return later(later(sets_pace ? next_departure_ns(queue, queue->rate.burst) : 0, queue->held_until_ns),
	             later(end_of(queue, &queue->slots), end_of(queue, &queue->turns)));
}

/* Takes the lock, even if it returns NULL. Returns: the waiter's queue, brought up to the present time and the newest
 * rate; NULL if there is none, or memory is short. */
static struct queue *lock_queue(struct queues *queues, const struct waiter *waiter, int64_t now_ns, bool creates)
{
	pthread_mutex_lock(&queues->mutex);
	for (size_t i = 0; i < SWEPT_PER_CALL && heap_next_ns(&queues->expiries) <= now_ns; i++)
		close_queue(queues, CONTAINER_OF(queues->expiries.first, struct queue, expiry));
	struct queue *queue = creates ? ps_key_map_find_or_add(&queues->queues, waiter->key)
	                              : ps_key_map_find(&queues->queues, waiter->key);
	if (!queue)
		return NULL;
	if (!link_is_listed(&queue->waiters)) { /* it has just been added, zeroed */
		list_init(&queue->waiters);
		list_init(&queue->slots.list);
		list_init(&queue->turns.list);
	}
	queue->now_ns = later(queue->now_ns, now_ns);
	if (queue->rate.count && waiter->rate.generation > queue->rate.generation)
		ps_slots_change_rate(&queue->slots, &queue->rate, &waiter->rate);
	if (waiter->rate.generation > queue->rate.generation ||
	    (creates && waiter->rate.generation == queue->rate.generation))
		queue->rate = waiter->rate;
	return queue;
}

static void unlock_queue(struct queues *queues, struct queue *queue)
{
	assert(!queue || queue->queued_cost <= queue->slots.cost);
	assert(!queue || !queue->queued_cost == list_is_empty(&queue->waiters));
	if (queue && !list_is_empty(&queue->waiters))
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
	return queue->queued_cost + waiter->cost <= wide_least(queue->slots.cost, waiter->most_queued);
}

enum queue_status ps_queue_peek(struct queues *queues, const struct waiter *waiter, int64_t now_ns)
{
	if (!atomic_load_explicit(&queues->has_any, memory_order_relaxed))
		return QUEUE_IDLE;
	struct queue *queue = lock_queue(queues, waiter, now_ns, false);
	enum queue_status status = QUEUE_IDLE;
	if (queue) {
		serve(queue, NULL);
		if (!list_is_empty(&queue->waiters) || idle_from(queue) > queue->now_ns)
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
		const int64_t last_ns = last_slot(&queue->slots)->due_ns;
		count_return(queue, waiter);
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
	return until_ns <= waiter->due_ns + ps_rate_turn_lifetime(&waiter->rate, waiter->cost);
}

/* Move an unused turn back among the slots. */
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
	const int64_t saved_ns = ps_rate_duration(rate, excess(rate->burst, waiter->cost));
	queue->has_been_late |= left_ns > slot->due_ns;
	queue->previous = queue->latest;
	queue->latest =
	        (struct departure){ later(left_ns - saved_ns, next_departure_ns(queue, waiter->cost)), waiter->cost };
	waiter->departed_ns = queue->latest.at_ns;
	waiter->state = WAITER_DEPARTED;
	refund_spares(queue, waiter);
}

enum waiter_state ps_queue_depart(struct queues *queues, struct waiter *waiter, int64_t now_ns, struct queue_slot *slot)
{
	struct queue *queue = lock_queue(queues, waiter, now_ns, false);
	waiter->state = WAITER_OUTSIDE;
	if (queue)
		drop_expired_turns(queue);
	if (queue && queue->turns.cost >= waiter->cost) {
		if (next_departure_ns(queue, waiter->cost) <= queue->now_ns) {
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

void ps_queue_undo_departure(struct queues *queues, struct waiter *waiter, const struct queue_slot *slot,
                             int64_t now_ns)
{
	struct queue_slot *turn = malloc(sizeof(*turn));
	struct queue *queue = lock_queue(queues, waiter, now_ns, turn);
	waiter->state = WAITER_HAS_TURN;
	if (queue && turn) {
		*turn = *slot;
		ps_slots_insert(&queue->turns, turn);
		/* If another waiter has left since, the spacing stays as it is, which errs towards waiting. */
		if (queue->latest.at_ns == waiter->departed_ns)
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
		drop_expired_turns(queue);
		if (waiter->state == WAITER_QUEUED)
			dequeue(queue, waiter, WAITER_OUTSIDE);
		else if (waiter->state == WAITER_HAS_TURN && queue->turns.cost >= waiter->cost &&
		         (passes_turn || list_is_empty(&queue->waiters)))
			take_back_turn(queue, waiter->cost);
		refund_spares(queue, waiter);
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
		assert(queue && to->cost == from->cost);
		list_append(&from->link, &to->link);
		link_remove(&from->link);
		serve(queue, to);
	}
	from->state = WAITER_OUTSIDE;
	const enum waiter_state state = to->state;
	unlock_queue(queues, queue);
	return state;
}

/* ---- Pending costs under other rules ---- */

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
	assert(pending && pending->cost >= cost);
	if (!(pending->cost -= cost))
		ps_key_map_remove(&queues->pendings, &pending->node);
	pthread_mutex_unlock(&queues->mutex);
}
