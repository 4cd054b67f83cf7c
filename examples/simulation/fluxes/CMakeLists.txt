add_library(fluxes STATIC fluxes.cu)
target_include_directories(fluxes PUBLIC .)
