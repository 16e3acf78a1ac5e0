#include "rules/engine/ref.h"

#include <assert.h>
#include <stdlib.h>

bool ps_ref_adopt(struct ref **ref, void *reject_input, void (*free_object)(void *reject_input))
{
	if (*ref || !reject_input)
		return *ref;
	if ((*ref = malloc(sizeof(**ref))))
		**ref = (struct ref){ .references = 1, .reject_input = reject_input, .free_object = free_object };
	else
		free_object(reject_input);
	return *ref;
}

struct ref *ps_ref_acquire(struct ref *ref)
{
	assert(!ref || ref->references);
	if (ref)
		ref->references++;
	return ref;
}

void ps_ref_release(struct ref *ref)
{
	assert(!ref || ref->references);
	if (!ref || atomic_fetch_sub(&ref->references, 1) > 1)
		return;
	ref->free_object(ref->reject_input);
	free(ref);
}
