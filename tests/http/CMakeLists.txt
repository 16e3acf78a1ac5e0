penstock_test(fields LIBRARIES penstock_http)
penstock_test(parser LIBRARIES penstock_http)
