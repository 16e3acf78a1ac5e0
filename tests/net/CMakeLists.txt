penstock_test(tls LIBRARIES penstock_net)
penstock_test(resolver THREADED LIBRARIES penstock_net -Wl,--wrap=getaddrinfo)
penstock_test(proxy_header LIBRARIES penstock_net)
penstock_test(connection LIBRARIES penstock_net -Wl,--wrap=ps_listener_open)
