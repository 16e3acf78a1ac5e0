foreach(name heap json_writer list text wire)
  penstock_test(${name} LIBRARIES penstock_core)
endforeach()
penstock_test(clock THREADED LIBRARIES penstock_core)
