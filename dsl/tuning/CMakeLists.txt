target_sources(inlay PRIVATE
  agreement.cpp
  candidate.cpp
  operand_copies.cpp
  rejection.cpp
  replica.cpp
  settings.cpp
  shared_file.cpp
  snapshot.cpp
  staleness.cpp
  table.cpp
  timing.cpp
  tune.cpp
  tuner.cpp
  tuning_file.cpp
  utilisation.cpp
  verifier.cpp
  vote.cpp)
target_link_libraries(inlay PRIVATE nlohmann_json::nlohmann_json)
