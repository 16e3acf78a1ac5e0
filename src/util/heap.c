#include "util/heap.h"

#include <stdbool.h>

static bool goes_before(const struct heap_node *item, const struct heap_node *other)
{
	return item->due_ns != other->due_ns ? item->due_ns < other->due_ns : item->sequence < other->sequence;
}

/* Join two heaps, either of which may be empty. The sibling links of the returned root are not valid. */
static struct heap_node *meld(struct heap_node *one, struct heap_node *other)
{
	if (!one || !other)
		return one ? one : other;
	struct heap_node *root = goes_before(one, other) ? one : other, *child = root == one ? other : one;
	child->sibling = root->child;
	if (child->sibling)
		child->sibling->previous = child;
	child->previous = root;
	root->child = child;
	return root;
}

/* Joins the siblings in pairs from the left, and then the pairs from the right. That order keeps removal logarithmic.
 */
static struct heap_node *meld_siblings(struct heap_node *first)
{
	struct heap_node *pairs = NULL, *root = NULL;
	while (first) {
		struct heap_node *second = first->sibling, *rest = second ? second->sibling : NULL;
		struct heap_node *pair = meld(first, second);
		pair->sibling = pairs;
		pairs = pair;
		first = rest;
	}
	while (pairs) {
		struct heap_node *rest = pairs->sibling;
		root = meld(root, pairs);
		pairs = rest;
	}
	return root;
}

void ps_heap_remove(struct heap *heap, struct heap_node *item)
{
	if (!item->sequence)
		return;
	if (item == heap->first) {
		heap->first = NULL;
	} else {
		*(item->previous->child == item ? &item->previous->child : &item->previous->sibling) = item->sibling;
		if (item->sibling)
			item->sibling->previous = item->previous;
	}
	heap->first = meld(heap->first, meld_siblings(item->child));
	item->sequence = 0;
}

void ps_heap_set(struct heap *heap, struct heap_node *item, int64_t due_ns)
{
	ps_heap_remove(heap, item);
	*item = (struct heap_node){ .due_ns = due_ns, .sequence = ++heap->sequence };
	heap->first = meld(heap->first, item);
}
