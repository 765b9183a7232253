// Random calls of the whole DSL, most of them wrong. Each is accepted or refused in the author's
// terms, and what was accepted compiles or is refused likewise.
#include <algorithm>
#include <tuple>

#include "inlay/tests/dsl/random_arguments.h"

namespace inlay::test {
namespace {

constexpr std::array compilers_terms{"' op ",  "tensor<", "!inlay.",  "#inlay.",   "arith.",
                                     "scf.",   "llvm.",   "nvvm.",    "operand #", "result #",
                                     "f8E4M3", "f8E5M2",  "dominate", "<<",        "loc("};

// Returns whether the action was accepted.
bool is_accepted(const char* name, const Body& action) {
  INFO("in " << name);
  try {
    action();
    return true;
  } catch (const InternalError& error) {
    FAIL_CHECK("an internal error: " << error.what());
  } catch (const Error& error) {
    const std::string message = error.what();
    CAPTURE(message);
    const auto is_used = [&](const char* term) { return message.find(term) != std::string::npos; };
    CHECK(std::ranges::none_of(compilers_terms, is_used));
    const std::string& file = error.where().file;
    CHECK((file == __FILE__ || file.ends_with("/random_arguments.h")));
  } catch (const std::exception& error) {
    FAIL_CHECK("not an error of Inlay's: " << error.what());
  }
  return false;
}

template <typename... Types>
struct Arguments {
  Arguments(const Types&... each) : all(each...) {}

  std::tuple<Types...> all;
};

// Braces fix the order in which arguments are drawn, so a seed means the same to every compiler.
template <typename Result, typename... Parameters>
Result with(Result (*function)(Parameters...),
            const Arguments<std::remove_cvref_t<Parameters>...>& arguments) {
  return std::apply(function, arguments.all);
}

void (*const wgmma_of_refs)(const Ref&, const Ref&, const Ref&, Here) = wgmma;
void (*const plain_assert)(const Term&, std::string_view) = device_assert;

struct Tally {
  std::map<std::string, int> acceptances;
  int refusals = 0;
  int compiled = 0;
};

class Program : RandomArguments {
 public:
  Program(uint64_t seed, Tally& tally) : RandomArguments(seed), tally_(tally) {
    add_declarations();
    add_arithmetic();
    add_array_calls();
    add_algorithms();
    add_accesses();
    add_control();
    add_asynchronous_work();
    add_synchronisation();
    add_pipelines();
  }

  void run() {
    const auto body = [&] {
      declare_basics();
      if (one_in(5)) return make(block_calls_);
      declare_axes();
      for (int count = 0; count < 3; ++count) make(declarations_);
      calls(2);
      is_accepted("the outer scope", [&] { scoped(10); });
    };
    if (is_accepted("the kernel", [&] { compile(record("misuse", body)); })) ++tally_.compiled;
  }

 private:
  struct Call {
    const char* name;
    Body make;
  };

  // Results.

  void keep(const Value& result) {
    values_.add(result);
    if (result.dtype() == i64 && result.shape().empty()) integers_.add(result);
    // What nothing uses is never lowered.
    if (one_in(2)) device_assert(result != literal(result.dtype(), 1), "used");
  }

  void keep(const Values& results) {
    for (const Value& result : results) keep(result);
  }

  // Bodies.

  void make(const std::vector<Call>& choices) {
    const Call& call = choices[random_() % choices.size()];
    int& acceptances = tally_.acceptances[call.name];
    ++(is_accepted(call.name, call.make) ? acceptances : tally_.refusals);
  }

  void calls(int count) {
    for (int at = 0; at < count && budget_ > 0; ++at, --budget_) {
      const bool can_synchronise = barriers_.size() > 0;
      make(one_in(30) ? declarations_ : can_synchronise && one_in(4) ? with_barriers_ : anywhere_);
    }
  }

  void nest(const Values& given = {}, const std::vector<Ref>& refs = {}) {
    in_region([&] {
      keep(given);
      for (const Ref& block : refs) buffers_.add(block);
      calls(3);
    });
  }

  Values step(const Value& index, const Values& carries) {
    nest({index});
    if (!is_wild()) return carries;
    return one_in(2) ? Values{value()} : Values{};
  }

  void scoped(int count) {
    run_scoped([&](Scope& scope) {
      in_region([&] {
        for (int at = 0; at < 2; ++at) is_accepted("shared", [&] { allocate_buffer(scope); });
        is_accepted("barriers", [&] {
          barriers_.add(one_in(4) ? scope.barriers("array", number({1, 2}))
                                  : scope.barrier("single", number({1, 2})));
        });
        if (one_in(3)) {
          is_accepted("accumulator", [&] {
            const DType sums = is_wild() ? dtype() : is_float(favourite_) ? f32 : i32;
            accumulators_.add(scope.accumulator(sums, shape()));
          });
        }
        calls(count);
      });
    });
  }

  void allocate_buffer(Scope& scope) {
    const ScratchSpec spec{name(), dtype(), shape(), swizzle()};
    const Ref allocated = scope.shared(spec.name, spec.dtype, spec.shape, {spec.swizzle});
    buffers_.add(allocated);
    Ref corner = allocated;
    while (!corner.shape().empty()) corner = corner[0];
    corner.store(literal(spec.dtype, 0));
  }

  // The calls.

  void declare_basics() {
    const Value n = extent("n");
    sizes_.add(n);
    sizes_.add(sm_count());
    integers_.add(n);
    integers_.add(scalar("i", i64));
    globals_.add(counts_.emplace(in_out("counts", i32, {64})));
    for (const Ref& array :
         {in_out("open", favourite_, {n, 64}), in_out("x", favourite_, {64, 64})}) {
      globals_.add(array);
      matrices_.add(array);
    }
    values_.add(scalar("s", favourite_));
    values_.add(iota({64}));
    values_.add(tile_.emplace(input("tile", favourite_, {64, 64}).load()));
    semaphores_.add(semaphores("flag"));
    variables_.add(Var(n));
  }

  void declare_axes() {
    if (one_in(2))
      keep_axis(warpgroups_.emplace(warpgroup_axis("warpgroup", pick(random_, {2, 3}))));
    if (one_in(4)) keep_axis(cluster_.emplace(cluster_axis("block", 2)));
    if (one_in(4)) keep_axis(rank_axis("rank", 2));
  }

  void keep_axis(const Axis& declared) {
    axes_.add(declared);
    integers_.add(declared);
  }

  void add_declarations() {
    const auto operand = [this](auto declare) {
      return [=, this] {
        const auto [label, type, list] = std::tuple{name(), dtype(), sizes(shape())};
        globals_.add(declare(label, type, list, operand_options(list.size()), Here::current()));
      };
    };
    const auto an_axis = [this](auto declare) {
      return [=, this] {
        const std::string label = name();
        keep_axis(declare(label, size(number({1, 2, 3}))));
      };
    };
    declarations_ = {
        {"input", operand(input)},
        {"output", operand(output)},
        {"in_out", operand(in_out)},
        {"scratch", operand([](const auto& label, DType type, const auto& list, auto&&...) {
           return scratch(label, type, list);
         })},
        {"scalar", [this] { keep(with(scalar, {name(), dtype(), Here::current()})); }},
        {"extent",
         [this] {
           const std::string label = name();
           const Value open = extent(label, {number({1, 8}), number({64, INT32_MAX})});
           globals_.add(input(label + " rows", favourite_, {open, 64}));
           sizes_.add(open);
         }},
        {"semaphores",
         [this] { semaphores_.add(with(semaphores, {name(), shape(), Here::current()})); }},
        {"grid_axis", an_axis(grid_axis)},
        {"cluster_axis", an_axis(cluster_axis)},
        {"warpgroup_axis", an_axis(warpgroup_axis)},
        {"rank_axis", an_axis(rank_axis)},
    };
  }

  void add(const char* name, const Body& make) { anywhere_.push_back({name, make}); }
  void add_value(const char* name, const std::function<Value()>& make) {
    add(name, [=, this] { keep(make()); });
  }

  void add_arithmetic() {
    add_value("an operator", [this] {
      const std::vector<Rule> rules = rules_of(i32);
      const Rule& rule = rules[random_() % rules.size()];
      const Term first = term();
      return rule.record(first, term());
    });
    add_value("a size", [this] {
      using Operation = Value (*)(const Term&, const Term&);
      const auto operation = pick<Operation>(
          random_,
          {operator+, operator-, operator*, operator/, operator%, operator<<, min, ceil_div});
      Value result = with(operation, {sizes_.draw(random_), number({2, 64})});
      if (one_in(2)) return result;
      return with(operation, {result, integer()});
    });
    add_value("a function", [this] {
      using Function = Value (*)(const Term&, Precision);
      const auto function = pick<Function>(random_, {sqrt, rsqrt, exp2, exp, log, tanh});
      return with(function, {term(), one_in(2) ? Precision::fast : Precision::accurate});
    });
    add_value("a function of a scalar", [this] {
      const Term x = is_wild() ? integer() : integer().value().as(f32);
      return one_in(3) ? erf(x) : one_in(2) ? sin(x) : cos(x);
    });
    add_value("constant", [this] { return with(constant, {dtype(), one_in(2) ? term() : 1}); });
    add_value("full", [this] { return with(full, {dtype(), shape(), term()}); });
    add_value("select", [this] { return with(select, {condition(), term(), term()}); });
    add_value("as", [this] { return value().as(all_types[random_() % all_types.size()]); });
    add_value("bitcast", [this] { return with(bitcast, {term(), dtype()}); });
    add_value("fma", [this] { return with(fma, {tile(), tile(), one_in(2) ? term() : 1}); });
    add_value("integer_pow", [this] { return with(integer_pow, {integer(), number({2, 3})}); });
    add_value("inline_ptx", [this] {
      const char* text =
          is_wild() ? pick(random_, {"", "$", "$9", "$$ $0", "${0}", "\xff"}) : "mov.b32 $0, 0;";
      const auto [result, inputs, pack] =
          std::tuple{is_wild() ? dtype() : i32, terms(2), number({1, 1, 2})};
      return inline_ptx(text, result, inputs, {.pack = pack});
    });
  }

  void add_array_calls() {
    add_value("iota", [this] { return with(iota, {shape(), number({0, -1}), Here::current()}); });
    add_value("broadcast", [this] { return with(broadcast, {term(), shape()}); });
    add_value("reshape",
              [this] { return with(reshape, {tile(), one_in(2) ? shape() : Shape{2, 64, 32}}); });
    add_value("transpose", [this] { return transpose(tile()); });
    add_value("permute", [this] { return with(permute, {tile(), order()}); });
    add_value("slice", [this] {
      const auto [tile, dim, start, count] =
          std::tuple{term(), number({0, -1}), number({0, 8}), number({1, 8})};
      return slice(tile, dim, start, count);
    });
    add_value("convert_layout", [this] { return convert_layout(term()); });
    add_value("with_layout", [this] {
      return value().with_layout(one_in(2) ? TileLayout::accumulator : TileLayout::coalesced);
    });
    add_value("a reduction", [this] {
      const auto reduce = pick(random_, {sum, reduce_max, reduce_min});
      return with(reduce, {term(), along()});
    });
    add("dot", [this] {
      if (one_in(4)) return keep(with(dot, {term(), term()}));
      const Shape sizes{number({1, 8, 64, 65}), number({3, 16, 64}), number({1, 8, 40, 64})};
      run_scoped([&](Scope& scope) {
        const Value a = factor(scope, {sizes[0], sizes[1]}).load();
        const Value product = dot(a, factor(scope, {sizes[1], sizes[2]}).load());
        nest({one_in(2) ? product : product + product});
      });
    });
  }

  Values some_tiles() {
    const Value first = tile().value();
    Values tiles(one_in(8) ? 0 : 1 + random_() % 3, first);
    if (is_wild()) tiles.push_back(value());
    return tiles;
  }

  Combiner combiner() {
    return [this](const Value& first, const Value& next) {
      if (is_wild()) return one_in(2) ? value() : ref().load();
      return max(first, next);
    };
  }

  void add_algorithms() {
    const auto dim = [this] { return number({0, -1}); };
    add_value("scan", [=, this] {
      const Term x = tile();
      return one_in(2) ? cumsum(x, {.dim = dim()}) : scan(x, combiner(), {.dim = dim()});
    });
    add_value("reduce", [this] {
      const Term x = tile();
      return one_in(2) ? argmax(x, along()) : reduce(x, combiner(), along());
    });
    add_value("top_k",
              [=, this] { return with(top_k, {tile(), number({1, 8}), {dim()}}).indices; });
    add_value("a join", [=, this] {
      const auto join = pick(random_, {concatenate, stack, interleave});
      return with(join, {some_tiles(), dim(), Here::current()});
    });
    add("a split", [=, this] {
      const auto part = pick(random_, {split, deinterleave});
      keep(with(part, {tile(), number({1, 2}), dim()}));
    });
    add_value("expand_dims", [=, this] { return with(expand_dims, {term(), dim()}); });
    add_value("gather",
              [=, this] { return with(gather, {tile(), is_wild() ? term() : iota({8}), dim()}); });
    add_value("random numbers", [this] {
      const auto draw = pick(random_, {random_bits, random_normal});
      return with(draw, {integer(), one_in(2) ? integer() : iota({8, 64}), integer()});
    });
  }

  // A matrix for a product, stored either way.
  Ref factor(Scope& scope, Shape sizes) {
    if (is_wild()) return ref();
    const bool is_transposed = one_in(2);
    if (is_transposed) std::swap(sizes[0], sizes[1]);
    const DType type = dtype();
    const Ref stored = scope.shared("factor", type, sizes, {sizes[1] == 64 ? number({32}) : 0});
    stored[{0, 0}].store(literal(type, 0));
    return is_transposed ? stored.transposed() : stored;
  }

  Ref view_of(const Ref& parent) {
    switch (random_() % 5) {
      case 0:
        return parent.transposed();
      case 1:
        return parent.permuted(order());
      case 2:
        return parent[index()];
      default:
        return is_wild() ? parent[{index(), index(), index()}] : parent[{index(), index()}];
    }
  }

  Term stored_in(const Ref& target) {
    if (is_wild()) return term();
    return one_in(2) ? literal(target.dtype(), 1) : value().as(target.dtype());
  }

  Elements elements(const Ref& of) {
    std::vector<Term> indices = is_wild() ? terms(3) : std::vector<Term>();
    if (one_in(2)) indices.push_back(one_in(2) ? integer() : iota({8}));
    const Elements all(of, indices);
    return one_in(2) ? all : all.where(one_in(2) ? condition() : iota({64}) < 9);
  }

  void add_accesses() {
    add("a global view", [this] { globals_.add(view_of(global())); });
    add("a shared view", [this] { buffers_.add(view_of(buffer())); });
    add("remote_ref", [this] {
      const Ref local = global();
      globals_.add(remote_ref(local, integer({0, 1})));
    });
    add("reshaped", [this] {
      const bool is_global = one_in(2);
      const Ref source = is_global ? global() : buffer();
      (is_global ? globals_ : buffers_)
          .add(source.reshaped(sizes(is_wild() ? shape() : Shape{2, -1})));
    });
    add("a table's tensor", [this] {
      const auto [title, size, type, dims] =
          std::tuple{name(), number({1, 3}), dtype(), sizes(shape())};
      const Table table = input_table(title, size, type, dims);
      globals_.add(table[integer({0})]);
    });
    add("prefetch", [this] { prefetch(global()); });
    add_value("cluster_ref", [this] {
      const Ref local = buffer();
      return cluster_ref(local, integer({0})).load();
    });
    add_value("a load with a fill", [this] {
      const Ref source = ref();
      return source.load({.fill = term()});
    });
    add_value("size", [this] { return ref().size(number()); });
    add_value("load", [this] { return ref().load(); });
    add("store", [this] {
      const Ref target = ref();
      one_in(3) ? keep(target.swap(stored_in(target))) : target.store(stored_in(target));
    });
    add_value("a gather", [this] { return elements(ref()).load(); });
    add("a scatter", [this] {
      const Ref target = ref();
      elements(target).store(stored_in(target));
    });
    add_value("an atomic", [this] {
      const auto update =
          pick(random_, {&Elements::atomic_add, &Elements::atomic_min, &Elements::atomic_max,
                         &Elements::atomic_exchange, &Elements::atomic_xor});
      const Ref target = one_in(2) ? ref() : *counts_;
      const Elements picked = elements(target);
      const auto order = pick(random_, {MemoryOrder::relaxed, MemoryOrder::acquire_release});
      return (picked.*update)(stored_in(target), order);
    });
    add("Var", [this] { variables_.add(Var(term())); });
    add_value("a Var's load", [this] { return variables_.draw(random_).load(); });
    add("a Var's store",
        [this] { variables_.draw(random_).store(one_in(2) ? integer() : term()); });
    add("debug_print", [this] {
      const char* format = pick(random_, {"", "x", "{}", "{} {}", "{{}}", "{", "}", "{0}", "%s"});
      debug_print(format, terms(2));
    });
    add("run_ptx", [this] {
      const char* text = is_wild() ? pick(random_, {"$", "$1", "$9", "${0}", "\xff"}) : "// $0 $$";
      run_ptx(text, {one_in(2) ? PtxOperand(ref()) : PtxOperand(value())}, {one_in(2)});
    });
    add("device_assert", [this] { with(plain_assert, {condition(), name()}); });
  }

  void add_control() {
    const Body body = [this] { nest(); };
    const auto visit = [this](const LoopInfo& info) { nest(info.index); };
    const auto carry = [this](const LoopInfo& info, const Values& carries) {
      return step(one_in(2) ? info.local_index : info.num_local_steps, carries);
    };
    add("when", [=, this] { with(when, {condition(), body, one_in(2) ? body : Body()}); });
    add("loop", [this] {
      const Range range{integer(), integer(), integer({1, 2})};
      keep(loop(range, Values{value(), value()}, std::bind_front(&Program::step, this)));
    });
    add("while_loop", [=, this] { while_loop([this] { return condition().value(); }, body); });
    add("on_warpgroups", [=, this] {
      Role role{number({0, 0, 1}), number({1, 1, 2})};
      if (one_in(3)) role.registers = number({24, 40, 232, 256});
      on_warpgroups(role, body);
    });
    add("run_scoped", [this] { scoped(4); });
    add("nd_loop", [=, this] {
      Axes axes{};
      while (axes_.size() > 0 && one_in(2)) axes.axes.push_back(axis());
      const LoopGrid points = grid();
      one_in(2) ? nd_loop(points, axes, visit)
                : keep(nd_loop(points, axes, Values{value()}, carry));
    });
    add("dynamic_scheduling_loop", [=, this] {
      const LoopGrid points = grid();
      one_in(2) ? dynamic_scheduling_loop(points, visit)
                : keep(dynamic_scheduling_loop(points, Values{value()}, carry));
    });
    add_value("planar_snake", [this] {
      return with(planar_snake, {integer(),
                                 {integer({2, 3}), integer({2, 3})},
                                 static_cast<int>(number({0, 1})),
                                 integer({1, 2})})[1];
    });
  }

  // Usually a view of the buffer's shape.
  Ref counterpart(const Ref& shared) {
    Ref array = matrix();
    const Shape sizes = shared.shape();
    if (is_wild() || sizes.empty() || sizes.size() > 2) return array;
    if (sizes.size() == 1) return array[{integer().value(), slice(0, sizes[0])}];
    return array[{slice(integer(), sizes[0]), slice(integer({0, 8}), sizes[1])}];
  }

  void add_asynchronous_work() {
    with_barriers_.push_back(
        {"copy_gmem_to_smem", [this] {
           const Ref target = buffer();
           with(
               copy_gmem_to_smem,
               {counterpart(target), target, barrier(), {multicast(), one_in(4)}, Here::current()});
         }});
    add("copy_smem_to_gmem", [this] {
      const Ref source = buffer();
      copy_smem_to_gmem(source, counterpart(source));
    });
    add("a wait for asynchronous work", [this] {
      const auto wait = pick(random_, {wait_smem_to_gmem, wait_smem_to_gmem_reads, wgmma_wait});
      with(wait, {number(), Here::current()});
    });
    add("wgmma", [this] {
      run_scoped([&](Scope& scope) {
        const DType type = is_wild() ? dtype() : is_float(favourite_) ? f32 : i32;
        const Ref sums = scope.accumulator(type, is_wild() ? shape() : Shape{64, 64});
        with(wgmma_of_refs, {is_wild() ? view_of(sums) : sums, factor(scope, {64, 64}),
                             factor(scope, {64, 64}), Here::current()});
        nest({sums.load()});
      });
    });
    add("an accumulator", [this] {
      const Ref sums = accumulators_.size() > 0 ? accumulators_.draw(random_) : ref();
      one_in(2) ? buffers_.add(sums)
                : with(wgmma_of_refs, {sums, buffer(), buffer(), Here::current()});
    });
  }

  void add_synchronisation() {
    with_barriers_.insert(
        with_barriers_.end(),
        {{"one of an array of barriers", [this] { barriers_.add(barrier()[integer({0, 1})]); }},
         {"arrive", [this] { barrier().arrive(); }},
         {"arrive_on_block", [this] { barrier().arrive_on_block(integer({0, 1})); }},
         {"arrive_expecting", [this] { barrier().arrive_expecting(integer({16, 8192})); }},
         {"wait", [this] { barrier().wait(); }},
         {"wait_parity", [this] { barrier().wait_parity(integer({0, 1})); }}});
    add("a sync", [this] { one_in(2) ? sync_block() : sync_cluster(); });
    add("fence_async_proxy",
        [this] { fence_async_proxy(one_in(2) ? MemorySpace::shared : MemorySpace::global); });
    add("a view of semaphores", [this] {
      const Semaphore all = semaphores_.draw(random_);
      semaphores_.add(one_in(2) ? all[index()] : remote_ref(all, integer({0, 1})));
    });
    add("semaphore_signal", [this] {
      with(semaphore_signal, {semaphores_.draw(random_), integer(), Here::current()});
    });
    add("semaphore_wait", [this] {
      with(semaphore_wait, {semaphores_.draw(random_), integer(), {one_in(2)}, Here::current()});
    });
  }

  BlockSpec block_spec() {
    BlockSpec spec{matrix(), is_wild() ? shape() : Shape{one_in(4) ? squeezed : 8, 64}};
    if (is_wild()) spec.block.clear();
    if (one_in(4)) spec.swizzle = swizzle();
    if (is_wild()) {
      if (one_in(2)) spec.index_map = [this](const Value&, const Value&) { return terms(2); };
      return spec;
    }
    spec.index_map = [this](const std::vector<Value>& point) {
      BlockIndex block{point.empty() ? 0 : Term(point.front()), 0};
      if (is_wild()) in_region([&] { calls(1); });
      return is_wild() ? BlockIndex{integer(), integer()} : block;
    };
    return spec;
  }

  GridSpec grid_spec() {
    GridSpec spec{.stages = number({0, 1, 2})};
    for (const Term& steps : sizes(is_wild() ? shape() : one_in(2) ? Shape{8} : Shape{8, 2}))
      spec.grid.push_back({steps, !spec.grid.empty() != is_wild()});
    for (std::vector<BlockSpec>* specs :
         {&spec.inputs, &spec.inputs, &spec.outputs, &spec.in_outs}) {
      if (one_in(2)) specs->push_back(block_spec());
    }
    if (one_in(3)) spec.scratch.push_back({name(), dtype(), shape(), swizzle()});
    return spec;
  }

  BlockBody block_body() {
    if (is_wild()) return [this](const Ref& only) { nest({}, {only}); };
    return [this](const std::vector<Ref>& refs) {
      in_region([&] {
        make(in_blocks_);
        nest({}, refs);
        nest({}, refs);
      });
    };
  }

  void run_pipeline(Scope& scope) {
    const Axis warpgroups = !warpgroups_ ? warpgroup_axis("late", 2)
                            : is_wild()  ? axis()
                                         : *warpgroups_;
    std::vector<StagedBlock> blocks;
    for (uint64_t count = is_wild() ? random_() % 3 : 1; count > 0; --count)
      blocks.push_back(
          {name(), dtype(), is_wild() ? shape() : Shape{8, 64}, swizzle(), multicast()});
    const Pipeline pipeline(scope, warpgroups, blocks,
                            {number({2, 3}), number({0, 1}), number({24, 40})});
    const auto sources = [&](const Value& at) {
      const Ref rows = matrix()[slice(at, 8)];
      return std::vector(is_wild() ? 2 : blocks.size(), rows);
    };
    pipeline.run(integer(), sources, [&](const Step& at) { nest({at.index}, at.blocks); });
    one_in(2) ? pipeline.on_loader([&] { nest(); }) : pipeline.on_compute([&] { nest(); });
  }

  void add_pipelines() {
    block_calls_.push_back(
        {"block_call", [this] { with(block_call, {grid_spec(), block_body(), Here::current()}); }});
    declarations_.push_back(block_calls_.front());
    add("emit_pipeline",
        [this] { with(emit_pipeline, {grid_spec(), block_body(), Here::current()}); });
    in_blocks_.push_back({"program_id", [this] {
                            keep(one_in(2) ? program_id(number({0})) : num_programs(number({0})));
                          }});
    anywhere_.push_back(in_blocks_.front());
    add("Pipeline", [this] { run_scoped([&](Scope& scope) { run_pipeline(scope); }); });
  }

  Tally& tally_;
  int budget_ = 25;
  std::vector<Call> declarations_;
  std::vector<Call> anywhere_;
  std::vector<Call> with_barriers_;
  std::vector<Call> block_calls_;
  std::vector<Call> in_blocks_;
};

void check_programs(uint64_t first_seed, int count) {
  Tally tally;
  for (uint64_t seed = first_seed; seed < first_seed + count; ++seed) {
    CAPTURE(seed);
    Program(seed, tally).run();
  }
  // The arguments are neither too wild to reach the compiler, nor too tame.
  for (const auto& [call, acceptances] : tally.acceptances) {
    INFO(call);
    CHECK(acceptances > 0);
  }
  CHECK(tally.compiled > count / 3);
  CHECK(tally.refusals > count);
}

}  // namespace

TEST_CASE("random misuse is refused in the author's terms") { check_programs(0, 200); }

}  // namespace inlay::test
