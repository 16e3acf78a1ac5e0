#include "server/gateway/body_fields.h"

struct body_result body_fields_read(struct body_reader *reader, const struct http_head *request,
                                    struct penstock_text body)
{
	if (!body.length && http_method_is_safe(request->method))
		return (struct body_result){ 0 };
	if (body.length && http_head_is_encoded(request))
		return (struct body_result){ .status = 415,
			                     .problem = "The body of this request must not be compressed." };
	const struct http_field *type = http_head_find(request, TEXT("Content-Type"), NULL);
	if (type && http_head_find(request, TEXT("Content-Type"), type))
		return (struct body_result){ .status = 400, .problem = "The request has more than one Content-Type." };
	const struct penstock_text content_type = type ? type->value : TEXT("");
	struct penstock_text query = request->target;
	text_cut(&query, '?');
	return ps_body_read(reader, &(struct body){ .content_type = { content_type.bytes, content_type.length },
	                                            .query = { query.bytes, query.length },
	                                            .bytes = { body.bytes, body.length } });
}
