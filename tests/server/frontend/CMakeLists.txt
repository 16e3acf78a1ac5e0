foreach(name client cors jwt)
  penstock_test(${name} SOURCES fixture.c LIBRARIES penstock_server PkgConfig::EDGE)
endforeach()
