foreach(name client cors jwt page)
  penstock_test(${name} SOURCES fixture.c LIBRARIES penstock_server PkgConfig::EDGE)
endforeach()
