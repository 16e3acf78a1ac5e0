/* gRPC's standard health check. */
#include "health.pb-c.h"
#include "server/service/envoy/rpc.h"

static void check(struct rpc *rpc)
{
	const char *service = ((const Grpc__Health__V1__HealthCheckRequest *)rpc->request)->service;
	Grpc__Health__V1__HealthCheckResponse response = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__INIT;
	response.status = rpc->net->server->is_draining
	                          ? GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__NOT_SERVING
	                          : GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVING;
	/* "ratelimit" is what the reference service calls itself. */
	if (!*service || !strcmp(service, "ratelimit") ||
	    !strcmp(service, "envoy.service.ratelimit.v3.RateLimitService"))
		rpc_answer(rpc, &response.base);
	else
		rpc_fail(rpc, GRPC_NOT_FOUND, "unknown service");
}

const struct rpc_method health_check_method = { "/grpc.health.v1.Health/Check",
	                                        &grpc__health__v1__health_check_request__descriptor, false, check };
