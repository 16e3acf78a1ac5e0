#include "server/edge/body_fields.h"

struct findings body_fields_read(struct body_reader *reader, const struct http_head *request, struct span body)
{
	if (!body.length && http_method_is_safe(request->method))
		return (struct findings){ 0 };
	if (body.length && http_head_is_encoded(request))
		return (struct findings){ .status = 415,
			                  .problem = "The body of this request must not be compressed." };
	const struct http_field *type = http_head_find(request, SPAN("Content-Type"), NULL);
	if (type && http_head_find(request, SPAN("Content-Type"), type))
		return (struct findings){ .status = 400, .problem = "The request has more than one Content-Type." };
	const struct span content_type = type ? type->value : SPAN("");
	struct span query = request->target;
	span_cut(&query, '?');
	return ps_body_read(reader, &(struct body){ .content_type = { content_type.at, content_type.length },
	                                            .query = { query.at, query.length },
	                                            .bytes = { body.at, body.length } });
}
