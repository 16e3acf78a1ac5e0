foreach(name adaptive breaker retry shedder)
  penstock_test(${name} LIBRARIES penstock_core m)
endforeach()
penstock_test(gate THREADED LIBRARIES penstock_core)
