/* A job can be ended only by the thread that submitted it, so an ending travels there: to another worker as a letter
 * that comes back with the result, and to another node through Redis, where that node collects it. */
#include <stdlib.h>

#include "server/service/desk.h"

#define ENDING_VERSION 1
#define COLLECT_MS 20
#define POSTED_LIFETIME_NS PENSTOCK_MINUTE

struct letter {
	struct link link;
	struct mailbox *sender;
	struct call *call; /* only for the sender's thread; NULL once the call is released */
	struct ending ending;
	enum reply_status status; /* 0 on its way out */
};

static void conclude(struct call *call, enum reply_status status)
{
	call_reject(call, status,
	            status == REPLY_NO_RECEIPT ? "This receipt has been used, has expired, or is not from here."
	            : status == REPLY_INVALID
	                    ? "A rule cannot take that cost: it is too large or has too many decimals."
	            : status == REPLY_FAILED ? "The node that holds this receipt cannot be reached."
	                                     : NULL);
}

static bool deliver(struct mailbox *mailbox, struct letter *letter)
{
	pthread_mutex_lock(&mailbox->lock);
	const bool is_open = mailbox->bell;
	if (is_open) {
		list_append(&mailbox->letters, &letter->link);
		uv_async_send(mailbox->bell);
	}
	pthread_mutex_unlock(&mailbox->lock);
	return is_open;
}

static struct letter *next_letter(struct mailbox *mailbox)
{
	pthread_mutex_lock(&mailbox->lock);
	struct link *link = list_is_empty(&mailbox->letters) ? NULL : mailbox->letters.next;
	if (link)
		link_remove(link);
	pthread_mutex_unlock(&mailbox->lock);
	return link ? CONTAINER_OF(link, struct letter, link) : NULL;
}

static void read_letters(uv_async_t *bell)
{
	struct desk *desk = CONTAINER_OF(bell, struct desk, bell);
	for (struct letter *letter; (letter = next_letter(desk->mailbox));) {
		if (!letter->status) {
			letter->status = receipt_end(desk, &letter->ending);
			if (deliver(letter->sender, letter))
				continue;
		} else if (letter->call) {
			letter->call->letter = NULL;
			conclude(letter->call, letter->status);
		}
		free(letter);
	}
}

static void send_letter(struct call *call, struct mailbox *mailbox, const struct ending *ending)
{
	struct letter *letter = malloc(sizeof(*letter));
	if (letter)
		*letter = (struct letter){ .sender = call->desk->mailbox, .call = call, .ending = *ending };
	if (letter && deliver(mailbox, letter)) {
		call->letter = letter;
		return;
	}
	free(letter);
	conclude(call, REPLY_FAILED);
}

void mail_abandon(struct call *call)
{
	if (call->letter)
		call->letter->call = NULL;
	call->letter = NULL;
}

static struct note_order order_for(uint64_t desk, enum note_action action)
{
	struct note_order order = { .action = action, .lifetime_ns = POSTED_LIFETIME_NS };
	memcpy(order.name, &desk, sizeof(desk));
	order.name[sizeof(desk)] = ENDING_VERSION;
	return order;
}

static void on_posted(void *context, const struct penstock_text *reply)
{
	struct call *call = context;
	call->note = NULL;
	conclude(call, reply && !reply->length ? REPLY_PASSED_ON : REPLY_FAILED);
}

static void post(struct call *call, const struct ending *ending)
{
	struct note_order order = order_for(ending->receipt.desk, NOTE_POST);
	order.value = (struct penstock_text){ (const char *)ending, sizeof(*ending) };
	order.done = on_posted;
	order.context = call;
	call->note = ps_note_send(call->desk->store, &order);
	if (!call->note)
		conclude(call, REPLY_FAILED);
}

static struct mailbox *find_mailbox(const struct office *office, uint64_t desk)
{
	for (size_t i = 0; i < office->mailbox_count; i++)
		if (office->mailboxes[i].desk == desk)
			return &office->mailboxes[i];
	return NULL;
}

void call_end_receipt(struct call *call, struct ending *ending)
{
	struct desk *desk = call->desk;
	struct mailbox *mailbox = find_mailbox(desk->office, ending->receipt.desk);
	const int64_t unix_s = clock_now(&desk->office->clock).unix_ns / PENSTOCK_SECOND;
	ending->version = ENDING_VERSION;
	call->stage = CALL_ENDING;
	if (mailbox == desk->mailbox)
		conclude(call, receipt_end(desk, ending));
	else if (mailbox)
		send_letter(call, mailbox, ending);
	else if (desk->store && unix_s <= ending->receipt.expires_unix_s)
		post(call, ending);
	else
		conclude(call, REPLY_NO_RECEIPT);
	call->is_submitting = false;
}

static void on_collected(void *context, const struct penstock_text *reply)
{
	struct desk *desk = context;
	struct ending ending;
	desk->collection = NULL;
	for (size_t at = 0; reply && at + sizeof(ending) <= reply->length; at += sizeof(ending))
		receipt_end(desk, memcpy(&ending, reply->bytes + at, sizeof(ending)));
}

static void collect(uv_timer_t *collector)
{
	struct desk *desk = CONTAINER_OF(collector, struct desk, collector);
	struct note_order order = order_for(desk->mailbox->desk, NOTE_COLLECT);
	order.done = on_collected;
	order.context = desk;
	if (!desk->receipt_count)
		uv_timer_stop(collector);
	else if (!desk->collection)
		desk->collection = ps_note_send(desk->store, &order);
}

void mail_watch(struct desk *desk)
{
	if (desk->store && !uv_is_active((uv_handle_t *)&desk->collector))
		uv_timer_start(&desk->collector, collect, COLLECT_MS, COLLECT_MS);
}

int mail_open(struct desk *desk)
{
	const int error = uv_async_init(&desk->loop->uv, &desk->bell, read_letters);
	if (error)
		return error;
	desk->mailbox->bell = &desk->bell;
	return uv_timer_init(&desk->loop->uv, &desk->collector);
}

void mail_refuse(struct desk *desk)
{
	pthread_mutex_lock(&desk->mailbox->lock);
	desk->mailbox->bell = NULL;
	pthread_mutex_unlock(&desk->mailbox->lock);
	read_letters(&desk->bell);
}

void mail_close(struct desk *desk)
{
	mail_refuse(desk);
	ps_note_abandon(desk->collection);
	uv_close((uv_handle_t *)&desk->bell, NULL);
	uv_close((uv_handle_t *)&desk->collector, NULL);
}
