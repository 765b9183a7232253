// Random copies between views of global and shared memory, exact against plain C++.
#include <algorithm>
#include <numeric>
#include <ostream>
#include <ranges>
#include <span>

#include "inlay/tests/dsl/guarded.h"
#include "inlay/tests/dsl/semantics.h"

namespace inlay::test {
namespace {

constexpr int launches = 4;
constexpr int64_t max_buffer_elements = 12'000;
constexpr int64_t max_tensor_elements = 100'000;

using Tally = std::map<std::string, int>;

// A number that may change from launch to launch. The kernel knows only that it is a multiple.
struct Quantity {
  Quantity(int64_t number = 0) { by_launch.fill(number); }

  int64_t largest() const { return std::ranges::max(by_launch); }

  std::array<int64_t, launches> by_launch{};
  int64_t multiple_of = 0;  ///< 0 for a constant.
};

// A slice, or without a size an index.
struct Cut {
  Quantity start;
  std::optional<Quantity> size{};
};

struct Dimension {
  Quantity size;
  Quantity stride{};
  std::vector<Cut> cuts{};

  bool is_kept() const { return cuts.empty() || cuts.back().size; }

  /// Nothing if the element lies outside any of the views that it was cut from.
  std::optional<int64_t> locate(int64_t at, int launch) const {
    for (const Cut& cut : std::views::reverse(cuts)) {
      if (cut.size && (at < 0 || at >= cut.size->by_launch[launch])) return std::nullopt;
      at += cut.start.by_launch[launch];
    }
    if (at < 0 || at >= size.by_launch[launch]) return std::nullopt;
    return at * stride.by_launch[launch];
  }
};

struct View {
  std::vector<Dimension> dims;
  Shape order;  ///< For each dimension of the copy, which of `dims` it is.

  std::optional<int64_t> locate(const Shape& shape, int64_t position, int launch) const {
    Shape at(dims.size());
    for (size_t dim = shape.size(); dim-- > 0; position /= shape[dim])
      at[order[dim]] = position % shape[dim];
    int64_t offset = 0;
    for (size_t dim = 0; dim < dims.size(); ++dim) {
      const std::optional<int64_t> part = dims[dim].locate(at[dim], launch);
      if (!part) return std::nullopt;
      offset += *part;
    }
    return offset;
  }

  int64_t span(int launch) const {
    int64_t count = 1;
    for (const Dimension& dim : dims) {
      if (dim.size.by_launch[launch] == 0) return 0;
      count += (dim.size.by_launch[launch] - 1) * dim.stride.by_launch[launch];
    }
    return count;
  }
};

struct Copy {
  DType dtype = f32;
  Shape shape;
  View global;
  View shared;
  int64_t alignment = 16;
  int64_t swizzle = 0;
  bool is_load = true;
  bool is_raw = false;
  int64_t blocks = 1;  ///< More than one multicast.
};

std::ostream& operator<<(std::ostream& out, const Quantity& number) {
  if (number.multiple_of == 0) return out << number.largest();
  out << "(";
  for (const int64_t each : number.by_launch) out << each << " ";
  return out << "by " << number.multiple_of << ")";
}

std::ostream& operator<<(std::ostream& out, const View& view) {
  for (const Dimension& dim : view.dims) {
    out << "\n  size " << dim.size << ", stride " << dim.stride;
    for (const Cut& cut : dim.cuts) {
      out << " [" << cut.start;
      if (cut.size) out << " +" << *cut.size;
      out << "]";
    }
  }
  out << "\n  order";
  for (const int64_t dim : view.order) out << " " << dim;
  return out;
}

std::ostream& operator<<(std::ostream& out, const Copy& copy) {
  return out << (copy.is_raw ? "raw " : "") << (copy.is_load ? "load" : "store") << " of "
             << to_string(copy.dtype) << " by " << copy.blocks << " blocks\nglobal, aligned to "
             << copy.alignment << copy.global << "\nshared, swizzled by " << copy.swizzle
             << copy.shared;
}

// Each choice is one that suits TMA, but for a few, so that every obstacle is met by itself too.
class Inventor {
 public:
  explicit Inventor(uint64_t seed) : random_(seed) {}

  Copy invent() {
    awkwardness_ = pick(random_, {0, 0, 0, 0, 0, 4, 10, 40});
    has_open_starts_ = !one_in(3);
    const DType dtype = one_in(6) ? u4 : all_types[random_() % all_types.size()];
    unit_ = 128 / bit_width(dtype);
    const auto rank = pick<size_t>(random_, {0, 1, 1, 1, 2, 2, 2, 2, 2, 2, 3, 3, 3, 4, 5, 6});
    do {
      copy_ = {.dtype = dtype, .is_load = one_in(2)};
      choose_shape(rank);
      choose_shared();
      choose_global();
    } while (copy_.shared.span(0) > max_buffer_elements || largest_span() > max_tensor_elements);
    if (is_awkward()) copy_.alignment = std::max(bit_width(dtype) / 8, pick(random_, {1, 2, 4, 8}));
    copy_.is_raw = copy_.is_load && one_in(4);
    if (copy_.is_load && one_in(4)) copy_.blocks = pick(random_, {2, 2, 3, 4});
    return copy_;
  }

 private:
  bool one_in(uint64_t count) { return random_() % count == 0; }
  bool is_awkward() { return between(0, 99) < awkwardness_; }
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }
  int64_t or_one(int64_t unit) { return is_awkward() ? 1 : unit; }

  int64_t largest_span() const {
    int64_t span = 0;
    for (int launch = 0; launch < launches; ++launch)
      span = std::max(span, copy_.global.span(launch));
    return span;
  }

  Quantity quantity(bool is_open, int64_t multiple, const std::function<int64_t()>& draw) {
    const auto rounded = [&] { return ceil_div(draw(), multiple) * multiple; };
    Quantity number(rounded());
    if (!is_open) return number;
    number.multiple_of = multiple;
    std::ranges::generate(number.by_launch, rounded);
    return number;
  }

  // Not std::shuffle, whose order differs between libraries.
  void shuffle(Shape& list, size_t count) {
    for (size_t at = 1; at < count; ++at) std::swap(list[at], list[random_() % (at + 1)]);
  }

  void choose_shape(size_t rank) {
    for (size_t dim = 1; dim < rank; ++dim) {
      copy_.shape.push_back(rank > 3 ? between(1, 3)
                                     : pick(random_, {1, 2, 3, 7, 8, 8, 16, 64, 257, 320}));
    }
    if (rank == 0) return;
    copy_.shape.push_back(is_awkward() ? pick(random_, {1, 2, 3, 13, 129, 263, 1031})
                                       : unit_ * pick(random_, {1, 2, 3, 4, 8, 8, 16, 40}));
  }

  // Adds dimensions that the view indexes away. The last dimension usually stays the last.
  void add_indexed(View& view, const std::function<Dimension()>& make) {
    while (view.dims.size() < 7 && one_in(4)) {
      const int64_t last = std::ssize(view.dims) - (view.dims.empty() || is_awkward() ? 0 : 1);
      const int64_t at = between(0, last);
      view.dims.insert(view.dims.begin() + at, make());
      for (int64_t& dim : view.order) dim += dim >= at ? 1 : 0;
    }
  }

  View arrange(const std::function<Dimension(int64_t size, int64_t unit)>& make) {
    const size_t rank = copy_.shape.size();
    View view{std::vector<Dimension>(rank), Shape(rank)};
    std::iota(view.order.begin(), view.order.end(), 0);
    if (rank > 0 && one_in(3)) shuffle(view.order, is_awkward() ? rank : rank - 1);
    for (size_t dim = 0; dim < rank; ++dim)
      view.dims[view.order[dim]] = make(copy_.shape[dim], dim + 1 == rank ? unit_ : 1);
    return view;
  }

  void choose_shared() {
    View& view = copy_.shared = arrange([&](int64_t size, int64_t unit) -> Dimension {
      if (!is_awkward() && !one_in(6)) return {size};
      const int64_t step = or_one(8 * unit);
      const int64_t room = step * between(1, 2);
      const Quantity start = quantity(one_in(2), step, [&] { return between(0, room); });
      return {size + room, {}, {{start, size}}};
    });
    add_indexed(view, [&]() -> Dimension {
      return {3, {}, {{quantity(one_in(2), 1, [&] { return between(0, 2); })}}};
    });
    int64_t stride = 1;
    for (Dimension& dim : std::views::reverse(view.dims))
      dim.stride = std::exchange(stride, stride * dim.size.largest());
    if (view.dims.size() < 2 || one_in(3)) return;
    const int64_t row_bits = view.dims.back().size.largest() * bit_width(copy_.dtype);
    // A swizzle pads each matrix to a multiple of eight rows.
    const int64_t rows = view.dims[view.dims.size() - 2].size.largest();
    const int64_t padded_bytes = stride / rows * ceil_div(rows, 8) * bit_width(copy_.dtype);
    if (row_bits % 128 == 0 && padded_bytes < 200'000)
      copy_.swizzle =
          std::min<int64_t>(find_swizzle(row_bits), pick(random_, {16, 32, 64, 128, 128}));
  }

  // Mostly inside or across an edge, and now and then out of the reach of 32 bits.
  int64_t any_start(int64_t size, int64_t parent, bool may_be_negative) {
    if (one_in(40)) {
      const int64_t far = int64_t{1} << between(31, 33);
      return may_be_negative && one_in(2) ? -far : far;
    }
    if (one_in(2)) return between(0, std::max<int64_t>(parent - size, 0));
    return between(may_be_negative ? -size : 0, parent);
  }

  Cut any_slice(const Quantity& size, int64_t parent, int64_t unit) {
    const bool is_open = has_open_starts_ && !one_in(3);
    const bool may_be_negative = is_open || one_in(4);
    const int64_t step = or_one(unit);
    Quantity start =
        quantity(is_open, step, [&] { return any_start(size.largest(), parent, may_be_negative); });
    if (is_open && one_in(2)) {
      // The kernel cannot know that most launches are aligned.
      start.multiple_of = 1;
      start.by_launch.back() += between(0, unit);
    }
    return {start, size};
  }

  Dimension any_global_dimension(int64_t size, int64_t unit) {
    if (one_in(4)) return {size};
    const int64_t step = one_in(4) ? 1 : unit;
    Dimension dim{quantity(one_in(3), step,
                           [&] { return one_in(30) ? 0 : between(size / 2 + 1, 2 * size + 1); })};
    int64_t parent = dim.size.largest();
    while (one_in(4)) {
      const bool is_open = one_in(2);
      const int64_t least = is_open && one_in(4) ? -2 : parent / 2 + 1;
      const Quantity outer =
          quantity(is_open, or_one(unit), [&] { return between(least, parent + 2); });
      dim.cuts.push_back(any_slice(outer, parent, unit));
      parent = std::max<int64_t>(outer.largest(), 0);
    }
    dim.cuts.push_back(any_slice(size, parent, unit));
    return dim;
  }

  void choose_global() {
    View& view = copy_.global = arrange(std::bind_front(&Inventor::any_global_dimension, this));
    add_indexed(view, [&]() -> Dimension {
      // A constant index has to be inside, and a run-time one is clipped.
      const bool is_open = one_in(2);
      const Quantity index = quantity(is_open, 1, [&] {
        return is_open && one_in(5) ? pick(random_, {-1, 3}) : between(0, 2);
      });
      return {3, {}, {{index}}};
    });
    Shape inner_first(view.dims.size());
    std::iota(inner_first.rbegin(), inner_first.rend(), 0);
    if (is_awkward()) shuffle(inner_first, inner_first.size());
    int64_t reach = 0;
    for (const int64_t at : inner_first) {
      Dimension& dim = view.dims[at];
      if (reach == 0) {
        dim.stride = is_awkward() ? quantity(one_in(2), 1, [&] { return between(1, 2); }) : 1;
      } else {
        const int64_t step = or_one(unit_);
        dim.stride = quantity(one_in(4), step, [&] { return reach + between(0, 1) * step; });
      }
      reach = dim.stride.largest() * std::max<int64_t>(dim.size.largest(), 1);
    }
  }

  std::mt19937_64 random_;
  int awkwardness_ = 0;  // The percentage of choices that ignore TMA's rules.
  bool has_open_starts_ = false;
  int64_t unit_ = 1;  // The elements in 16 bytes.
  Copy copy_;
};

// The kernel fills the whole buffer from "before", copies, and writes the whole buffer to "after".
class Trial {
 public:
  explicit Trial(const Copy& copy) : copy_(copy) {
    for (const Dimension& dim : copy.shared.dims) buffer_shape_.push_back(dim.size.largest());
    by_block_ = buffer_shape_;
    by_block_.insert(by_block_.begin(), copy.blocks);
  }

  Kernel record_kernel() {
    return record("copy", [&] {
      const Ref x = declare_tensor();
      const Ref before = input("before", copy_.dtype, {buffer_shape_.begin(), buffer_shape_.end()});
      const Ref after = output("after", copy_.dtype, {by_block_.begin(), by_block_.end()});
      const Axis block = cluster_axis("block", copy_.blocks);
      const std::function<Ref(Ref)> global_view = declare_view(copy_.global);
      const std::function<Ref(Ref)> shared_view = declare_view(copy_.shared);
      run_scoped([&](Scope& scope) {
        scope.shared("odd", u8, {3}).store(0);
        const Ref buffer = scope.shared("buffer", copy_.dtype, buffer_shape_, {copy_.swizzle});
        move_in_pieces(before, buffer);
        if (copy_.is_load) {
          fetch(scope, global_view(x), shared_view(buffer), block);
        } else {
          copy_smem_to_gmem(shared_view(buffer), global_view(x));
        }
        move_in_pieces(buffer, after[block]);
      });
    });
  }

  void check(const Kernel& kernel, uint64_t seed, Tally& tally) const {
    std::mt19937_64 random(seed);
    const Device device = test_device({.seed = seed});
    const Stream stream = device.create_stream();
    // A position outside the tensor is a fault, which would end the trial.
    const bool has_positions = !std::ranges::all_of(copy_.global.dims, &Dimension::is_kept);
    const Launcher launcher(
        compile(kernel, {.watchdog = has_positions ? Watchdog::off : Watchdog::on}), device);
    for (int launch = 0; launch < launches; ++launch) {
      CAPTURE(launch);
      // The tensor has no more alignment than it declares.
      const int64_t lead = copy_.alignment * 8 / bit_width(copy_.dtype);
      Bits x = random_elements(copy_.dtype, lead + copy_.global.span(launch), random);
      Bits buffer = random_elements(copy_.dtype, size_of(buffer_shape_), random);
      Guarded x_memory = allocate(device, std::ssize(x), &x);
      const Guarded before = allocate(device, std::ssize(buffer), &buffer);
      Guarded after = allocate(device, copy_.blocks * std::ssize(buffer), nullptr);

      std::array tensors{x_memory.view(), before.view(), after.view()};
      shape_tensors(tensors, launch);
      std::vector<Argument> arguments(tensors.begin(), tensors.end());
      for (const Quantity& number : scalars_)
        arguments.emplace_back(number.by_launch[launch] / number.multiple_of);
      launcher.launch(stream, arguments);
      stream.synchronize();

      const int64_t inside = emulate(std::span(x).subspan(lead), buffer, launch);
      ++tally[inside == 0 ? "outside" : inside < size_of(copy_.shape) ? "clipped" : "inside"];
      Bits of_all_blocks;
      for (int64_t block = 0; block < copy_.blocks; ++block)
        of_all_blocks.insert(of_all_blocks.end(), buffer.begin(), buffer.end());
      CHECK_ELEMENTS(copy_.dtype, contents(x_memory), x);
      CHECK_ELEMENTS(copy_.dtype, contents(after), of_all_blocks);
    }
  }

 private:
  Ref declare_tensor() {
    Sizes sizes;
    Sizes strides;
    int extents = 0;
    const auto declare = [&](const Quantity& number) -> Term {
      if (number.multiple_of == 0) return number.largest();
      return extent("e" + std::to_string(extents++), {.multiple_of = number.multiple_of});
    };
    for (const Dimension& dim : copy_.global.dims) {
      sizes.push_back(declare(dim.size));
      strides.push_back(declare(dim.stride));
    }
    return in_out("x", copy_.dtype, sizes, {.strides = strides, .alignment = copy_.alignment});
  }

  Term declare_number(const Quantity& number) {
    if (number.multiple_of == 0) return number.largest();
    scalars_.push_back(number);
    return scalar("s" + std::to_string(scalars_.size()), i64) * number.multiple_of;
  }

  // Each dimension in turn is cut at the front, and then goes to the back.
  std::function<Ref(Ref)> declare_view(const View& view) {
    std::vector<std::vector<Index>> indices;
    for (const Dimension& dim : view.dims) {
      std::vector<Index>& cuts = indices.emplace_back();
      for (const Cut& cut : dim.cuts) {
        const Term start = declare_number(cut.start);
        cuts.push_back(cut.size ? Index(slice(start, declare_number(*cut.size)))
                                : Index(start.value()));
      }
    }
    return [&view, indices](const Ref& root) {
      std::vector refs{root};
      for (size_t dim = 0; dim < view.dims.size(); ++dim) {
        for (const Index& index : indices[dim]) refs.push_back(refs.back()[index]);
        if (!view.dims[dim].is_kept()) continue;
        Shape rotation(refs.back().shape().size());
        std::iota(rotation.begin(), rotation.end(), 1);
        rotation.back() = 0;
        refs.push_back(refs.back().permuted(rotation));
      }
      Shape order;
      for (const int64_t dim : view.order)
        order.push_back(
            std::ranges::count_if(view.order, [&](int64_t other) { return other < dim; }));
      return refs.back().permuted(order);
    };
  }

  // Large tiles take long to compile.
  static void move_in_pieces(const Ref& source, const Ref& target) {
    const Shape shape = source.shape();
    if (size_of(shape) <= 512 || shape.size() == 1) return target.store(source.load());
    loop(shape[0], [&](const Value& at) { move_in_pieces(source[at], target[at]); });
  }

  void fetch(Scope& scope, const Ref& source, const Ref& target, const Axis& block) const {
    const Barrier landed = scope.barrier("landed");
    CopyInOptions options{.raw = copy_.is_raw};
    if (copy_.blocks > 1) {
      options.multicast.emplace(block);
      fence_async_proxy(MemorySpace::shared);
      sync_cluster();
    }
    if (copy_.is_raw)
      landed.arrive_expecting(ceil_div(size_of(copy_.shape) * bit_width(copy_.dtype), 8));
    copy_gmem_to_smem(source, target, landed, options);
    landed.wait();
  }

  Guarded allocate(const Device& device, int64_t count, const Bits* elements) const {
    Guarded memory(
        {.dtype = copy_.dtype, .shape = {Expr::constant(count)}, .strides = {Expr::constant(1)}},
        {}, device);
    memory.write(elements, 0, 1);
    return memory;
  }

  static Bits contents(Guarded& memory) {
    Bits elements;
    const bool guards_are_intact = memory.read_into(elements);
    CHECK(guards_are_intact);
    return elements;
  }

  void shape_tensors(std::array<TensorView, 3>& tensors, int launch) const {
    for (TensorView& tensor : tensors) tensor.shape = tensor.strides = {};
    auto& [x, before, after] = tensors;
    x.address += copy_.alignment;
    for (const Dimension& dim : copy_.global.dims) {
      x.shape.push_back(dim.size.by_launch[launch]);
      x.strides.push_back(dim.stride.by_launch[launch]);
    }
    before.shape = buffer_shape_;
    after.shape = by_block_;
  }

  // Returns how many elements were inside the global view.
  int64_t emulate(std::span<uint64_t> x, Bits& buffer, int launch) const {
    int64_t inside = 0;
    for (int64_t position = 0; position < size_of(copy_.shape); ++position) {
      const std::optional<int64_t> at = copy_.global.locate(copy_.shape, position, launch);
      uint64_t& element = buffer.at(copy_.shared.locate(copy_.shape, position, launch).value());
      if (copy_.is_load) {
        element = at ? x[*at] : 0;
      } else if (at) {
        x[*at] = element;
      }
      if (at) ++inside;
    }
    return inside;
  }

  const Copy& copy_;
  Shape buffer_shape_;
  Shape by_block_;
  std::vector<Quantity> scalars_;
};

std::string route_of(const Kernel& kernel) {
  const std::string routed = dump_after(kernel, "route-copies");
  const auto has = [&](const char* op) { return routed.find(op) != std::string::npos; };
  if (!has("inlay.thread_copy ")) return "TMA";
  return has("inlay.copy_in ") || has("inlay.copy_out ") ? "either" : "threads";
}

void check_copies(uint64_t first_seed, int count) {
  Tally routes;
  Tally overlaps;
  for (uint64_t seed = first_seed; seed < first_seed + count; ++seed) {
    const Copy copy = Inventor(seed).invent();
    CAPTURE(seed, copy);
    const auto attempt = [&] {
      Trial trial(copy);
      const Kernel kernel = trial.record_kernel();
      const std::string route = route_of(kernel);
      CAPTURE(route);
      ++routes[route];
      trial.check(kernel, seed, overlaps);
    };
    CHECK_NOTHROW(attempt());
  }
  for (const char* route : {"TMA", "threads", "either"}) {
    CAPTURE(route);
    CHECK(routes[route] > count / 7);
  }
  for (const char* overlap : {"inside", "clipped", "outside"}) {
    CAPTURE(overlap);
    CHECK(overlaps[overlap] > count * launches / 7);
  }
}

}  // namespace

TEST_CASE("random copies agree with C++, whoever does them", "[device]") { check_copies(0, 150); }

TEST_CASE("many more random copies agree on a GPU", "[.gpu]") { check_copies(1000, 200); }

}  // namespace inlay::test
