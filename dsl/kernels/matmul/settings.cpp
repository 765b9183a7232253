#include "inlay/dsl/kernels/matmul/settings.h"

#include <algorithm>
#include <array>

#include "inlay/dsl/kernels/matmul/candidates.h"
#include "inlay/dsl/kernels/matmul/cost.h"

namespace inlay {
namespace {

using Names = std::initializer_list<std::string_view>;

// In the order of each enum's values.
template <typename Enum>
const Names names_of;
template <>
const Names names_of<MatmulDimension>{"m", "n", "k"};
template <>
const Names names_of<ALayout>{"mk", "km"};
template <>
const Names names_of<BLayout>{"kn", "nk"};
template <>
const Names names_of<Scale>{"none", "tensor", "row", "block"};
template <>
const Names names_of<CachePolicy>{"normal", "evict_first", "evict_last"};

template <typename T>
std::string spell(const T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    return value ? "true" : "false";
  } else if constexpr (std::is_same_v<T, int64_t>) {
    return std::to_string(value);
  } else if constexpr (std::is_same_v<T, DType>) {
    return std::string(to_string(value));
  } else if constexpr (std::is_enum_v<T>) {
    return std::string(names_of<T>.begin()[static_cast<size_t>(value)]);
  } else {
    return value ? spell(*value) : "none";
  }
}

template <typename T>
T parse(const Parameters& parameters, std::string_view name) {
  if constexpr (std::is_same_v<T, bool>) {
    return parameters.flag(name);
  } else if constexpr (std::is_same_v<T, int64_t> || std::is_same_v<T, std::optional<int64_t>>) {
    return parameters.integer(name);
  } else if constexpr (std::is_same_v<T, DType> || std::is_same_v<T, std::optional<DType>>) {
    return parameters.dtype(name);
  } else if constexpr (std::is_enum_v<T>) {
    return static_cast<T>(parameters.choice(name, names_of<T>));
  } else {
    if (parameters.choice(name, {"none", "m", "n"}) == 0) return std::nullopt;
    return parse<MatmulDimension>(parameters, name);
  }
}

template <typename Record>
struct Field {
  template <typename T>
  Field(const char* name, T Record::* member, const char* help = "")
      : name(name),
        help(help),
        get([=](const Record& record) { return spell(record.*member); }),
        set([=](Record& record, const Parameters& parameters) {
          if (parameters.has(name)) record.*member = parse<T>(parameters, name);
        }) {}

  const char* name;
  const char* help;
  std::function<std::string(const Record&)> get;
  std::function<void(Record&, const Parameters&)> set;
};

const std::vector<Field<TuningConfig>>& config_fields() {
  using C = TuningConfig;
  static const std::vector<Field<C>> fields{
      {"tile_m", &C::tile_m, "Rows of one compute warpgroup's tile"},
      {"tile_n", &C::tile_n, "Columns of one compute warpgroup's tile"},
      {"tile_k", &C::tile_k, "Depth of one pipeline step"},
      {"max_concurrent_steps", &C::max_concurrent_steps, "Pipeline stages"},
      {"epi_tile_m", &C::epi_tile_m, "Rows of the pieces in which a tile is stored"},
      {"epi_tile_n", &C::epi_tile_n, "Columns of those pieces"},
      {"grid_tile_width", &C::grid_tile_width, "Width of the strips of tiles"},
      {"grid_minor_dim", &C::grid_minor_dim, "m or n: along which that width lies"},
      {"wg_dimension", &C::wg_dimension, "m, n or k: along which the warpgroups sit"},
      {"cluster_dimension", &C::cluster_dimension,
       "none, m or n: along which two blocks multicast"},
      {"stagger", &C::stagger, "The last steps that the warpgroups do one after the other"},
      {"ping_pong", &C::ping_pong, "The warpgroups take whole tiles in turn"},
      {"defer_stores", &C::defer_stores, "Store a tile during the next one's steps"},
      {"swap_operands", &C::swap_operands, "Compute the transposed product"},
      {"split_k", &C::split_k, "Cut the last wave's tiles over this many times as many blocks"},
      {"a_cache", &C::a_cache, "normal, evict_first or evict_last"},
      {"b_cache", &C::b_cache, "The same for b"},
      {"out_cache", &C::out_cache, "The same for out"},
      {"hold_next_launch", &C::hold_next_launch,
       "An overlapping launch starts only as all blocks finish"},
      {"consumers", &C::consumers, "The compute warpgroups of a block"},
  };
  return fields;
}

// All but the sizes.
const std::vector<Field<MatmulProblem>>& problem_fields() {
  using P = MatmulProblem;
  static const std::vector<Field<P>> fields{
      {"dtype", &P::dtype},
      {"out_dtype", &P::out_dtype},
      {"b_layout", &P::b_layout},
      {"strided", &P::strided},
      {"alignment", &P::alignment},
      {"partial_dtype", &P::partial_dtype},
      {"a_scale", &P::a_scale},
      {"b_scale", &P::b_scale},
      {"fast_accumulation", &P::fast_accumulation},
      {"batch_invariant", &P::batch_invariant},
      {"gated", &P::gated},
      {"piece_columns", &P::piece_columns},
      {"max_m", &P::max_m},
      {"a_layout", &P::a_layout},
      {"batch", &P::batch},
      {"groups", &P::groups},
      {"gathers", &P::gathers},
      {"scatters", &P::scatters},
      {"weighted", &P::weighted},
      {"weight_dtype", &P::weight_dtype},
      {"group", &P::weight_group},
      {"zeros", &P::zeros},
      {"keeps_gathered", &P::keeps_gathered},
      {"residual", &P::adds_residual},
  };
  return fields;
}

TuningConfig default_of_kind(const MatmulProblem& problem, int ranks, detail::MatmulKind kind) {
  using enum detail::MatmulKind;
  if (kind == collective) return default_collective_matmul_config(problem, ranks);
  if (kind == all_reduce) return default_all_reduce_config(problem, ranks);
  return default_matmul_config(problem, kind == with_epilogue);
}

constexpr std::array sizes{std::pair{"m", &MatmulProblem::m}, std::pair{"n", &MatmulProblem::n},
                           std::pair{"k", &MatmulProblem::k}};

}  // namespace

std::vector<ParameterSpec> detail::config_parameters() {
  std::vector<ParameterSpec> specs;
  for (const auto& field : config_fields()) specs.push_back({field.name, "", field.help});
  return specs;
}

void detail::require_config_fields(const Settings& settings) {
  const Settings fields = to_matmul_settings({});
  for (const auto& [name, value] : settings) {
    if (!fields.contains(name)) throw ArgumentError(name + " is no field of TuningConfig");
  }
}

TuningConfig detail::default_config_with(const MatmulProblem& problem, const Parameters& parameters,
                                         MatmulKind kind) {
  return default_config_with(problem, parameters,
                             [&] { return default_of_kind(problem, parameters.ranks(), kind); });
}

TuningConfig detail::default_config_with(const MatmulProblem& problem, const Parameters& parameters,
                                         const std::function<TuningConfig()>& usual) {
  // The best default's tile and schedule go only with each other. The simplest goes with most.
  const auto reshapes = [&](const auto& field) {
    const std::string_view name = field.name;
    return parameters.has(name) && !name.ends_with("_cache") && !name.starts_with("grid_") &&
           name != "hold_next_launch";
  };
  const TuningConfig base = std::ranges::any_of(config_fields(), reshapes)
                                ? simplest_config(problem, parameters.ranks())
                                : usual();
  TuningConfig config = to_matmul_config(parameters, base);
  if (config == base || parameters.has("max_concurrent_steps")) return config;
  try {
    config.max_concurrent_steps =
        std::clamp<int64_t>(stages_that_fit({problem, config}), 2, base.max_concurrent_steps);
  } catch (const ConfigError&) {
    return config;  // The kernel refuses it, and says why.
  }
  return config;
}

MatmulProblem detail::matmul_problem(const Parameters& parameters) {
  MatmulProblem problem;
  for (const auto& [name, size] : sizes) {
    const std::string dynamic = std::string("dynamic_") + name;
    if (!parameters.has(dynamic) || !parameters.flag(dynamic))
      problem.*size = parameters.integer(name);
  }
  for (const auto& field : problem_fields()) field.set(problem, parameters);
  if (parameters.has("norm") && parameters.flag("norm")) problem.norm_eps = parameters.real("eps");
  if (problem.batch && parameters.flag("dynamic_batch")) problem.batch = open_size;
  return problem;
}

Settings detail::problem_settings(const MatmulProblem& problem) {
  const MatmulProblem whole = checked(problem);
  Settings settings;
  for (const auto& [name, size] : sizes)
    settings[name] = whole.*size ? spell(*(whole.*size)) : "open";
  for (const auto& field : problem_fields()) {
    if (field.get(whole) != field.get({})) settings[field.name] = field.get(whole);
  }
  if (whole.norm_eps) settings["norm"] = "true";
  return settings;
}

Settings to_matmul_settings(const TuningConfig& config) {
  Settings settings;
  for (const auto& field : config_fields()) settings[field.name] = field.get(config);
  return settings;
}

TuningConfig to_matmul_config(const Parameters& parameters, TuningConfig base) {
  for (const auto& field : config_fields()) field.set(base, parameters);
  return base;
}

}  // namespace inlay
